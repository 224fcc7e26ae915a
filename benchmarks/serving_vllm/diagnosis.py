"""`diagnose` against py-spy run by hand, on a server with a planted slow function."""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from tests.support.project import TOPSTITCH
from tests.support.registry import free_port
from tests.support.tools import run
from topstitch.diagnosing.sampling import RATE
from topstitch.serving.checks.probe import wait_until_ready
from topstitch.serving.client.endpoint import Endpoint

_PLANTED = "count_slowly"
_LOAD = ["--concurrency=4", "--input-tokens=32", "--output-tokens=16"]
_SECONDS = 60
_MOST_POINTS_APART = 5


def finds_the_planted_function(recipe):
    planted = recipe.with_name("planted.yaml")
    planted.write_text(recipe.read_text().replace("file-store]", "file-store, ../patches/planted]"))
    return agrees_with_py_spy(planted, "cpu", _PLANTED, _SECONDS)


def agrees_with_py_spy(recipe, profile, function, seconds):
    with tempfile.TemporaryDirectory() as scratch:
        ours = _share_by_diagnose(recipe, profile, function, seconds, Path(scratch))
        by_hand = _share_by_hand(recipe, profile, function, seconds, Path(scratch))
    print(f"{function}: {ours:.1%} by diagnose, {by_hand:.1%} by py-spy")
    return by_hand > 0.1 and 100 * abs(ours - by_hand) <= _MOST_POINTS_APART


def _share_by_diagnose(recipe, profile, function, seconds, scratch):
    options = [f"--profile={profile}", f"--seconds={seconds}", f"--output={scratch}/diagnosis"]
    command = [*TOPSTITCH, "diagnose", recipe, *options, *_LOAD, "--json"]
    diagnosis = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(diagnosis["headline"])
    functions = (each for thread in diagnosis["threads"] for each in thread["functions"])
    return next((each["share"] for each in functions if each["name"] == function), 0)


def _share_by_hand(recipe, profile, function, seconds, scratch):
    """From the host, on the image without `diagnose`'s layers, at the same rate."""
    port, stacks = free_port(), scratch / "stacks.txt"
    url = f"http://127.0.0.1:{port}"
    with _topstitch("run", recipe, f"--profile={profile}", f"--port={port}"):
        wait_until_ready(Endpoint.parse(url), 1200)
        listed = run("docker", "ps", "--format={{.ID}} {{.Ports}}").splitlines()
        (container,) = (line.split()[0] for line in listed if f":{port}->" in line)
        pid = run("docker", "inspect", "--format={{.State.Pid}}", container).strip()
        endless = ["--requests=20000", "--repeats=1", f"--output={scratch}/sweep"]
        with _topstitch("sweep", f"--endpoint={url}", *_LOAD, *endless):
            time.sleep(10)  # For the load to start.
            record = ["record", f"--pid={pid}", f"--duration={seconds}", f"--output={stacks}"]
            py_spy = Path(sys.executable).with_name("py-spy")
            subprocess.run(
                [py_spy, *record, "-s", "-t", f"--rate={RATE}", "--format=raw"], check=True
            )
    in_thread, in_function = Counter(), Counter()
    for line in stacks.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        thread, innermost = stack.partition(";thread (")[2].split(")")[0], stack.split(";")[-1]
        in_thread[thread] += int(count)
        in_function[thread] += int(count) * innermost.startswith(f"{function} (")
    ((thread, count),) = in_function.most_common(1)
    return count / in_thread[thread]


@contextmanager
def _topstitch(*arguments):
    with subprocess.Popen([*TOPSTITCH, *arguments], stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()
