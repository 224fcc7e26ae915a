"""The whole job on real Podman, and on real Docker 28 with the containerd store."""

import io
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.support.attestations import write_recipe
from tests.support.docker28 import running_docker28
from tests.support.engines import CDI_DEVICE
from tests.support.images import digest, distribution, layer, python_layer
from tests.support.podman import running_podman
from tests.support.project import topstitch
from tests.support.promotions import promote, publish
from tests.support.scripted_image import MEND, scripted_base
from tests.support.slow_image import EAGER, NOT_DUMPABLE, assert_finds_schedule, diagnose, slow_base
from tests.support.tools import run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("engines")]

FIX = {"file": "app/core.py", "replace": "41", "with": "42"}
ANSWER = {"run": ["python3", "-c", "import app.core as m; print(m.answer)"], "stdout": "^42$"}
only_docker = pytest.mark.parametrize("running", ["docker"], indirect=True)


@pytest.fixture(scope="module", params=["docker", "podman"])
def running(request):
    start = {"docker": running_docker28, "podman": running_podman}[request.param]
    # A short path, for the socket.
    with tempfile.TemporaryDirectory() as folder, start(Path(folder)) as engine:
        yield engine


@pytest.fixture
def engine(running):
    with running.entered():
        yield running
        assert running.docker("ps", "--all", "--quiet") == ""


@pytest.fixture
def app(project, engine, name):
    """Writes a recipe whose base and image are in the engine's registry."""
    files = distribution("app", {"app/__init__.py": f"# {name}", "app/core.py": "answer = 41\n"})
    project.base.image([python_layer(), files])
    base = engine.registry.push(project.base, f"{name}/base")
    keys = {"base": base, "image": f"{engine.registry.host}/{name}/app", "tags": "v1"}
    return lambda **more: project.recipe(project.patch("fix", FIX), **keys | more)


def test_a_good_image_is_published_and_is_whole_in_the_engine(project, app, engine, name):
    app(run=[f"echo {name} > /made"], smoke=[ANSWER, {"run": "cat /made", "stdout": name}])

    published = project.run("publish")

    assert set(published.outcomes.values()) == {"passed"}
    assert "after all" not in published.stderr
    local, copy = f"{published.result['image']}:v1", f"{engine.registry.host}/{name}/copy:v1"
    engine.docker("tag", local, copy)
    engine.docker("push", copy)
    assert name in run("crane", "export", copy, "-", errors="replace")
    engine.docker("save", "--output", saved := project.folder / "saved.tar", local)
    with tarfile.open(saved) as archive:
        assert sum(member.size for member in archive) > len(python_layer().blob)


def test_a_bad_image_is_refused_and_gets_no_tag(project, app, engine, name):
    app(smoke=[{**ANSWER, "stdout": "43"}, {"run": ["/no/such/program"]}])

    refused = project.run("publish", expect=1)

    assert list(refused.outcomes.values()) == ["passed", "failed", "failed"]
    assert engine.registry.tags(f"{name}/app") == []
    assert f"{name}/app" not in engine.docker("images")


@pytest.mark.parametrize(
    "wanted",
    [
        {"gpus": "all"},
        {"gpus": 2},
        {"devices": "/dev/no-such-gpu"},
        {"devices": "absent.example/gpu=all"},
        {"mounts": "./absent:/models"},
    ],
    ids=str,
)
def test_what_the_host_does_not_grant_could_not_run(project, engine, wanted):
    scripted_base(project)
    project.recipe(profiles={"p": wanted}, smoke={"serve": "p"})

    done = project.run("publish", expect=3)

    assert list(done.outcomes.values())[-1] == "skipped"
    assert not project.lock.exists()


def test_a_profile_gets_its_cdi_device_and_privileges(project, engine):
    prologue = """\
import resource
status = dict(line.split(":\\t") for line in open("/proc/self/status") if ":\\t" in line)
may_trace = bool(int(status["CapEff"], 16) >> 19 & 1)
limit = resource.getrlimit(resource.RLIMIT_NOFILE)
print(os.environ.get("FAKE_GPU"), may_trace, limit, status["NoNewPrivs"].strip())
print(os.statvfs("/dev/shm").f_blocks, 44 in os.getgroups(), os.access("/kept", os.W_OK))
"""
    scripted_base(project, "!!!!", prologue, Entrypoint=["sh", "-c", "exit 9"])
    profile = {
        "entrypoint": ["python3", "-u", "/srv/start.py"],
        "devices": CDI_DEVICE,
        "cap_add": "SYS_PTRACE",
        "security_opt": ["no-new-privileges", "seccomp=unconfined"],
        "shm": "4m",
        "groups": 44,
        "mounts": "kept:/kept:ro",
        "ulimits": {"nofile": "500:600", "nproc": 4096},
    }
    test = {"serve": "p", "stdout": r"^1 True \(500, 600\) 1\n1024 True False$"}
    project.recipe(project.patch("mend", MEND), profiles={"p": profile}, smoke=test)

    assert project.run("publish").result["tests"][-1]["devices"] == [CDI_DEVICE]


def test_run_and_the_capture_of_a_script(project, app):
    app()
    script = project.write("scripts/fix.sh", "echo made > /made")

    project.run("capture", "made", "--script", script)

    assert topstitch("run", project.file, "--", "cat", "/made").stdout == "made\n"


@only_docker
def test_a_pulled_base_is_read_from_the_store_and_not_sent_back(project, app, engine, name):
    app(layer_index=False)
    engine.docker("pull", f"{engine.registry.host}/{name}/base:1.0")
    before = len(engine.registry.log)

    published = project.run("publish")

    layers = project.base.json(project.base.tags()["1.0"]["digest"])["layers"]
    read = [line for line in engine.registry.log[before:].splitlines() if '"GET ' in line]
    assert read
    assert [line for line in read if any(each["digest"] in line for each in layers)] == []
    assert published.result["tests"][0]["image"] == published.result["digest"]


@only_docker
def test_a_layer_that_it_holds_in_another_compression_is_sent(project, engine, name):
    for compression in ("gzip", "zstd"):
        project.base.image([layer({"conf": name}, compression)])
        project.lock.unlink(missing_ok=True)
        project.recipe(config={"env": {"A": "1"}}, image=f"{engine.registry.host}/{name}")
        built = project.run("build").result

        engine.docker("push", f"{built['image']}:{built['tags'][0]}")


@only_docker
def test_a_failed_unpack_is_a_failure_every_time(project, engine, name):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo(name + "x" * 300))
    project.base.image([archive.getvalue()])
    project.recipe(config={"env": {"A": "1"}})

    for _ in range(2):
        assert "Docker could not load the image" in project.run("build", expect=3).stderr


@only_docker
@pytest.mark.parametrize("platforms", [1, 2])
def test_a_promoted_image_is_found_by_its_pinned_digest(project, engine, name, platforms):
    layers = [python_layer(), {"/etc/app.conf": f"broken {name}"}]
    if platforms == 2:
        machines = ("amd64", "arm64")
        project.base.index([project.base.image(layers, None, architecture=e) for e in machines])
    else:
        project.base.image(layers)
    write_recipe(project, engine.registry, name)

    for value in ("fixed", "mended"):
        published, before = publish(project, value), len(engine.registry.log)
        promote(project.file, "docker-daemon:")

        pinned = f"{published['image']}:{published['tags'][0]}@{published['digest']}"
        assert value in engine.docker("run", "--rm", "--pull=never", pinned, "cat", "/etc/app.conf")
    assert digest(python_layer().blob) not in engine.registry.log[before:]


def test_diagnose_samples_a_server_that_is_not_root(project, engine):
    slow_base(project, NOT_DUMPABLE, User="1000")
    project.recipe(profiles={"p": EAGER})

    assert_finds_schedule(diagnose(project))
