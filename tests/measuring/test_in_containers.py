"""Serving tests, comparisons and grids on real containers of the scripted server."""

import json
import os
import subprocess
from contextlib import nullcontext
from functools import partial

import pytest
import trustme

from tests.support.project import TOPSTITCH
from tests.support.scripted_image import MEND, scripted_base
from tests.support.ssh_host import ssh_host
from tests.support.tcp_host import ADDRESS, tcp_host
from topstitch.bases.reader import BaseReader
from topstitch.measuring.servers import RecipeImages
from topstitch.progress import SILENT
from topstitch.recipe.recipe import load_recipe
from topstitch.serving.checks.probe import served_model
from topstitch.serving.load.generator import allow_connections
from topstitch.smoke import servers
from topstitch.smoke.runners import LazyRunner
from topstitch.store.cache import Cache

pytestmark = pytest.mark.usefixtures("docker")

SMALL = ["--concurrency", 4, "--requests", 8, "--output-tokens", 5, "--repeats", 1]
REPORT_CACHE = """\
cache = Path(os.environ["VLLM_CACHE_ROOT"], "graph")
print("cache:", "kept" if cache.exists() else "empty")
"""


def gate(project, profile=None, expect=0, **test):
    project.recipe(profiles={"p": profile or {}}, smoke={"name": "serves", "serve": "p", **test})
    return project.run("publish", expect=expect).result["tests"][-1]


def test_a_serving_reproducer_shows_the_bug_and_its_fix(project):
    scripted_base(project, "!!!!", "print('ERROR this is only noise')")
    reproducer = {"serve": "p", "fails_with": "run of one character"}
    smoke = {"name": "serves", "serve": "p", "checks": ["stream", "tool_call"], "stdout": "^ERROR"}
    project.recipe(
        project.patch("mend", MEND, reproducer=reproducer), profiles={"p": {}}, smoke=smoke
    )

    _, reproduced, serves = project.run("publish").result["tests"]

    assert "the bug shows on the base" in reproduced["reason"]
    assert serves["outcome"] == "passed"


def test_rubbish_from_a_healthy_server_blocks_publication(project):
    scripted_base(project, "!!!!")

    test = gate(project, expect=1)

    assert "'!!!!' (run of one character)" in test["reason"]
    assert not (project.folder / "out").exists()


def test_a_low_limit_on_open_files_is_not_the_servers_fault(project):
    scripted_base(project)
    checks = {"degeneration": {"prompts": 150, "concurrency": 150}}
    project.recipe(profiles={"p": {}}, smoke={"serve": "p", "checks": [checks]})

    limited = ["sh", "-c", 'ulimit -Sn 128 && exec "$@"', "-", *TOPSTITCH, "build", project.file]
    built = subprocess.run(limited, capture_output=True, text=True)

    assert "0 of 150 answers faulty" in built.stdout, built.stdout + built.stderr


def test_death_at_start_fails_at_once_with_the_log_but_not_the_secret(project, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_s3cret")
    scripted_base(project, prologue="sys.exit('refused ' + os.environ['HF_TOKEN'])")

    test = gate(project, {"secrets": "HF_TOKEN", "ready_timeout": 86400}, expect=1)

    assert test["reason"] == "the server exited with code 1 before it was ready"
    assert "refused ***" in json.dumps(test)


def test_a_root_cause_far_above_the_end_of_the_log_is_shown_once(project):
    cascade = "'(Worker) AttributeError: no kernel\\n' * 9 + 'frame\\n' * 99 + 'See above'"
    scripted_base(project, prologue=f"sys.exit({cascade})")

    lines = gate(project, {}, expect=1)["log"].splitlines()

    assert lines[:3] == ["(Worker) AttributeError: no kernel", "[...]", "frame"]
    assert lines[-1] == "See above"


def test_death_during_a_check_is_reported(project):
    scripted_base(project)

    test = gate(project, {"args": "--fault exit"}, expect=1)

    assert test["reason"].startswith("the server exited with code 7")


@pytest.mark.parametrize(
    ("profile", "said"),
    [
        ({"devices": "/dev/absent"}, "/dev/absent"),
        ({"gpus": "device=absent"}, "device"),
        ({"mounts": "./absent:/models"}, "does not exist"),
        ({"secrets": "ABSENT_SECRET"}, "ABSENT_SECRET is not set"),
    ],
)
def test_what_the_host_lacks_skips_the_test_and_publishes_nothing(project, profile, said):
    scripted_base(project)

    test = gate(project, profile, expect=None)

    assert (test["outcome"], said in test["reason"]) == ("skipped", True)
    assert not (project.folder / "out").exists()


@pytest.mark.parametrize(("keep", "cache"), [(False, "empty"), (True, "kept")])
def test_compile_cache_starts_empty_unless_told_otherwise(project, keep, cache):
    project.write("recipes/cache/graph", "compiled before the patch")
    scripted_base(project, prologue=REPORT_CACHE)
    profile = {"env": {"VLLM_CACHE_ROOT": "/c"}, "mounts": "./cache:/c:ro"}

    test = gate(project, {**profile, "keep_compile_cache": keep}, stdout=f"^cache: {cache}$")

    assert test["outcome"] == "passed"


@pytest.fixture(params=["127.0.0.1", ADDRESS], ids=["local", "tcp"])
def daemon_address(request, docker, tmp_path, monkeypatch):
    with tcp_host(tmp_path) if request.param == ADDRESS else nullcontext({}) as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield request.param


def test_settings_reach_docker_and_no_port_is_open_to_the_network(
    project, docker, daemon_address, monkeypatch
):
    monkeypatch.setenv("KEY", "s3cret")
    scripted_base(project, prologue="sys.argv += ['--api-key', os.environ['KEY']]")
    profile = {"shm": "32Mi", "ipc": "private", "groups": [44], "api_key": "KEY"}
    recipe = load_recipe(project.recipe(profiles={"p": profile}))
    reader = BaseReader(Cache.default(), SILENT)
    with LazyRunner("docker", reader, SILENT) as runner:
        staged = RecipeImages(recipe, reader, runner, SILENT).patched.staged
        with servers.server_of(staged, recipe.keys.profiles["p"], project.folder) as server:
            endpoint, _ = server.start(60)
            assert served_model(endpoint) == "scripted"
            (listed,) = docker.api.containers(filters={"ancestor": staged.image_id})
            host = docker.api.inspect_container(listed["Id"])["HostConfig"]

    published = [port["IP"] for port in listed["Ports"] if "IP" in port]
    assert published == ([] if daemon_address == ADDRESS else ["127.0.0.1"])
    assert (host["ShmSize"], host["IpcMode"], host["GroupAdd"]) == (32 << 20, "private", ["44"])
    assert docker.api.containers(all=True, filters={"id": listed["Id"]}) == []


def test_gate_through_ssh(project, tmp_path, monkeypatch):
    scripted_base(project)
    project.recipe(profiles={"p": {}}, smoke={"name": "serves", "serve": "p"})
    project.run("build", "--no-smoke")

    with ssh_host(tmp_path, monkeypatch) as forwarded:
        built = subprocess.run([*TOPSTITCH, "build", project.file], capture_output=True, text=True)

    assert (built.returncode, "Traceback" in built.stderr) == (0, False), built.stderr
    assert "completion passed" in built.stdout
    assert {host for host, _ in forwarded} == {"127.0.0.1"}


def test_an_ssh_tunnel_carries_more_streams_than_the_file_limit_allowed(
    project, tmp_path, monkeypatch
):
    scripted_base(project)
    project.recipe(profiles={"p": {"args": "--gather 100"}})
    load = ["--concurrency", 100, "--requests", 100, "--timeout", 30, "--output", tmp_path / "out"]
    limited = ["sh", "-c", 'ulimit -Sn 64 && exec "$@"', "-", *TOPSTITCH]
    allow_connections(200)

    with ssh_host(tmp_path, monkeypatch):
        command = map(str, [*limited, "sweep", project.file, *SMALL, *load])
        swept = subprocess.run(command, capture_output=True, text=True)

    assert swept.returncode == 0, swept.stderr
    assert "warm-up" not in swept.stderr


def test_gate_and_sweep_through_tcp_with_tls(project, tmp_path):
    scripted_base(project)
    project.recipe(profiles={"p": {}}, smoke={"name": "serves", "serve": "p"})
    sweep = ["sweep", *SMALL, "--output", tmp_path / "reports"]
    # As behind a company's proxy. It must not displace the daemon's own authority.
    other_authority = tmp_path / "company.pem"
    trustme.CA().cert_pem.write_to_path(other_authority)

    with tcp_host(tmp_path) as variables:
        run = partial(
            subprocess.run,
            env=os.environ | variables | {"REQUESTS_CA_BUNDLE": str(other_authority)},
            capture_output=True,
            text=True,
        )
        built = run([*TOPSTITCH, "build", project.file, "--json"])
        swept = run(map(str, [*TOPSTITCH, *sweep, project.file, "--json"]))
        (tmp_path / "ca.pem").write_bytes(other_authority.read_bytes())
        distrusted = run(map(str, [*TOPSTITCH, *sweep, project.file]))
        (tmp_path / "key.pem").unlink()
        keyless = run(map(str, [*TOPSTITCH, *sweep, project.file]))

    assert (built.returncode, swept.returncode) == (0, 0), built.stderr + swept.stderr
    assert json.loads(built.stdout)["results"][0]["tests"][-1]["outcome"] == "passed"
    assert json.loads(swept.stdout)["recommended"]["valid"]
    assert distrusted.returncode == 3
    assert "certificate verify failed" in distrusted.stderr
    assert "DOCKER_CERT_PATH" in keyless.stderr


def test_the_tunnel_to_a_tcp_host_carries_many_streams_at_once(project, tmp_path):
    scripted_base(project)
    project.recipe(profiles={"p": {"args": "--gather 100"}})
    load = ["--concurrency", 100, "--requests", 100, "--timeout", 30, "--output", tmp_path / "out"]

    with tcp_host(tmp_path) as variables:
        command = map(str, [*TOPSTITCH, "sweep", project.file, *SMALL, *load])
        swept = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)

    assert swept.returncode == 0, swept.stderr
    assert "a tunnel through Docker's API" in swept.stdout


def test_compare_base_against_patched_with_both_start_ups(project):
    # It refuses to start a second time unless the first start's cache is still there.
    prologue = (
        REPORT_CACHE + "assert cache.exists() == Path('/tmp/ran').exists()\n"
        "cache.touch(), Path('/tmp/ran').touch()"
    )
    base = scripted_base(project, "!!!!", prologue, User="1000")
    smoke = {"serve": "p", "checks": "tool_call"}
    project.recipe(project.patch("mend", MEND), profiles={"p": {}}, smoke=smoke)

    options = [*SMALL, "--output-tokens", 1, "--prompts", 3, "--output", project.folder / "reports"]
    compared = project.run("compare", *options).json

    old, new = compared["baseline"], compared["candidate"]
    assert [side["checks"][0]["passed"] for side in (old, new)] == [False, True]
    assert {each["name"]: each["cases"] for each in new["checks"]} == {
        "tool_call": 1,
        "degeneration": 3,
    }
    assert old["image_digest"] == base["digest"]
    assert new["image_digest"] == project.run("publish", "--untested").result["digest"]
    assert min(new["first_startup_seconds"], new["second_startup_seconds"]) > 0


def test_compare_two_profiles_where_one_does_not_start(project):
    scripted_base(project)
    project.recipe(profiles={"eager": {}, "graph": {"args": "--unknown 1"}})
    options = [*SMALL, "--checks", "stream", "--output", project.folder / "reports"]

    assert "eager, graph" in project.run("compare", *options, expect=2).stderr
    sides = ["--baseline", "eager", "--candidate", "graph"]
    compared = project.run("compare", *sides, *options, expect=1).json

    assert compared["baseline"]["points"][0]["valid"]
    assert "unexpected keyword argument 'unknown'" in compared["candidate"]["log"]


def test_one_of_several_bases_is_chosen_and_not_guessed(project):
    project.base.image([{}], "0.9")
    scripted_base(project)
    project.recipe(base=["oci:../base:0.9", "oci:../base:1.0"], profiles={"p": {}})
    options = [*SMALL, "--output", project.folder / "reports"]

    assert "Choose one with --base" in project.run("sweep", *options, expect=2).stderr
    (server,) = project.run("sweep", "--base", "1.0", *options).json["servers"]

    assert (
        server["image_digest"] == project.run("publish", "--untested").json["results"][1]["digest"]
    )


def test_a_secret_in_a_servers_errors_reaches_no_report(project, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_s3cret")
    scripted_base(project, prologue="sys.argv += ['--error', 'bad ' + os.environ['HF_TOKEN']]")
    project.recipe(profiles={"p": {"args": "--fault status", "secrets": "HF_TOKEN"}})

    swept = project.run("sweep", *SMALL, "--output", project.folder / "reports", expect=1)

    reports = [file.read_text() for file in (project.folder / "reports").iterdir()]
    assert "HTTP 500: bad ***" in swept.stderr
    assert "s3cret" not in "".join([swept.stdout, swept.stderr, *reports])


def test_a_grid_adds_to_the_images_own_arguments(project):
    scripted_base(project, Cmd=["--model", "production"])
    project.recipe(profiles={"p": {"grid": {"--slots": [4]}}})

    (server,) = project.run("sweep", *SMALL, "--output", project.folder / "reports").json["servers"]

    assert server["model"] == "production"
    assert server["args"] == ["--model", "production", "--slots", "4"]


def test_what_the_candidate_would_lack_shows_before_the_baseline_starts(project, monkeypatch):
    monkeypatch.delenv("HF_TOKEN", raising=False)
    scripted_base(project)
    smoke = {"serve": "old", "env": {"GRAPH": 1}}
    project.recipe(profiles={"old": {}, "new": {"secrets": "HF_TOKEN"}}, smoke=smoke)

    said = project.run("compare", "--baseline", "old", "--candidate", "new", expect=3).stderr

    assert "the secret HF_TOKEN is not set" in said
    assert "the baseline starts without the `env`" in said
    assert "Starting" not in said
    assert "two sides" in project.run("compare", "--candidate", "base:old", expect=2).stderr


def test_sweep_tries_the_grid_and_names_the_best_profile(project):
    scripted_base(project)
    profile = {"args": "--seconds-per-token 0.04 --slots 2", "grid": {"--slots": [1, 4]}}
    project.recipe(profiles={"p": profile})

    swept = project.run("sweep", *SMALL, "--output", project.folder / "reports").json

    assert [(each["profile"], each["running"]) for each in swept["points"]] == [
        ("p --slots 1", 1),
        ("p --slots 4", 4),
    ]
    assert swept["recommended"]["profile"] == "p --slots 4"
