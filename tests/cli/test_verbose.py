"""--verbose, and the notice of a wait for a lock."""

import logging
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.faulty_registry import TokenService, basic
from tests.support.project import TOPSTITCH, topstitch
from topstitch.cli.log import logging_to_stderr
from topstitch.cli.main import topstitch as command_group
from topstitch.errors import OutsideError
from topstitch.registry.connections import Connections
from topstitch.store.cache import Cache


def logged(run, pattern):
    return re.findall(rf"(?m)^\d\d:\d\d:\d\d\.\d{{3}} {pattern} in \d+\.\d{{3}} s$", run.stderr)


@pytest.mark.parametrize("command", command_group.list_commands(None))
def test_every_command_has_it_once(command):
    for _ in range(2):
        assert topstitch(command, "--help").stdout.count("--verbose") == 1


def test_requests_layers_and_cache_hits_are_timed(job, front):
    cold = topstitch("--verbose", "check", job.project.file, "--json")
    assert cold.states == {"fix": "applied"}
    assert len(logged(cold, r"[A-Z]+ http://\S+ -> HTTP \d+")) == len(front.requests)
    assert logged(cold, r"read layer \S+")
    assert logged(cold, r"cache miss layers/\S+")

    warm = job.project.run("check", "--verbose")
    assert logged(warm, r"cache hit layers/\S+")
    assert not logged(warm, r"read layer \S+")

    assert not logged(job.project.run("check"), ".*")


def test_passwords_tokens_and_queries_are_not_logged(job, front):
    login = basic("me", "correct-horse")
    job.log_in(auths={front.host: {"auth": login}})
    service = TokenService(front, login)

    run = job.project.run("publish", "--untested", "--verbose")

    assert logged(run, r"GET \S+/token -> HTTP 200")
    assert logged(run, r"PUT \S+/blobs/uploads/\S+ -> HTTP 201")
    for secret in ("correct-horse", login, "?", *service.issued):
        assert secret not in run.stderr


def test_failed_request_is_masked_for_any_handler(front, caplog):
    caplog.set_level(logging.DEBUG, "topstitch")
    connections = Connections(front.host)
    connections.conceal("hunter2")
    with pytest.raises(OutsideError):
        # The server speaks plain HTTP, so TLS fails.
        connections.send("GET", f"https://{front.host}/hunter2?X-Amz-Signature=abc", {})
    (message,) = caplog.messages
    assert re.match(rf"GET https://{front.host}/\*\*\* -> \w+Error in ", message)


def test_every_record_is_masked_and_cannot_steer_the_terminal(capsys):
    with logging_to_stderr():
        logging.getLogger("topstitch.any").info("pip \x1b https://me:pw@x.test/a?sig=1")
    assert capsys.readouterr().err == "pip \ufffd https://x.test/a\n"


def test_wait_for_a_cache_lock_is_announced_without_it(project):
    project.base.image([{"/conf": "slow"}])
    project.recipe(project.patch("fast", {"file": "/conf", "replace": "slow", "with": "fast"}))
    assert "Waiting" not in project.run("check").stderr
    cache = Cache.default()
    (entry,) = cache.entries()
    entry.path.unlink()

    command = [*TOPSTITCH, "check", project.file]
    with ThreadPoolExecutor() as pool, cache.scratch("layers", entry.path.name):
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        waiting = (line for line in process.stderr if line.startswith("Waiting for a cache entry"))
        try:
            assert entry.path.name in pool.submit(next, waiting).result(timeout=60)
        except BaseException:
            process.kill()
            raise
    process.communicate(timeout=60)
    assert process.returncode == 0


def test_library_waits_silently(tmp_path):
    script = (
        "import sys, threading; from filelock import FileLock\n"
        "from topstitch.files.locks import locked\n"
        "held = FileLock(sys.argv[1], thread_local=False)\n"
        "holder = threading.Thread(target=held.acquire); holder.start(); holder.join()\n"
        "threading.Timer(0.6, held.release).start()\n"
        "with locked(sys.argv[1], 'it'): pass"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "lock"], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
