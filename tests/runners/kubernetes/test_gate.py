"""The gate in a real cluster, under the shipped Role, from a machine with no Docker."""

import pytest

from tests.support.cluster import NODE
from tests.support.images import PYTHON_ENV, distribution, python_layer
from tests.support.llama import LLAMA_CONFIG, llama_layer
from tests.support.project import topstitch
from tests.support.scripted_image import MEND, scripted_base

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("kubernetes")]

FIX = {"file": "app/core.py", "replace": "41", "with": "42"}
XE = {"gpu_resource": "gpu.intel.com/xe"}
SMALL = ["--concurrency", 4, "--requests", 8, "--output-tokens", 5, "--repeats", 1]


def by_name(run):
    return {test["name"]: test for test in run.result["tests"]}


def test_a_good_image_is_published_and_its_record_names_the_node(project, tenant):
    main = "import os, time\nos.environ['KIT']\nif __name__ == '__main__':\n    time.sleep(600)\n"
    modules = {"app/__init__.py": "", "app/__main__.py": main, "app/core.py": "answer = 41\n"}
    app = {**distribution("app", modules), "/vars.sh": "export KIT=1\n"}
    start = ["sh", "-c", ". /vars.sh && exec python3 -m app"]
    project.base.image([python_layer(), app], config={"Env": PYTHON_ENV, "Entrypoint": start})
    project.write("patches/fix/bug.py", "from app.core import answer\nassert answer == 42, 'bug'\n")
    patch = project.patch("fix", FIX, reproducer={"script": "bug.py", "fails_with": "bug"})
    literal = {"run": ["sh", "-c", 'echo "$A" $$'], "env": {"A": "$(B)", "B": "x"}}
    project.recipe(patch, image=tenant.image, smoke={**literal, "stdout": r"^\$\(B\) \d+$"})

    result = project.run("publish").result

    ran = {(test["outcome"], test["runner"], test["node"]) for test in result["tests"]}
    assert ran == {("passed", "kubernetes", NODE)}
    assert result["tests"][0]["reason"] == "imported app.core\nimported the entry app"
    assert "the bug shows on the base" in result["tests"][1]["reason"]
    assert tenant.tags == sorted(result["tags"])
    shown = topstitch("inspect", f"{tenant.image}:{result['tags'][0]}").stdout
    assert f"by kubernetes on {NODE}" in shown.replace(",", "")


def test_a_bad_image_fails_with_its_log_and_gets_no_tag(project, tenant):
    scripted_base(project, "!!!!")
    small = {"containers": [{"resources": {"limits": {"memory": "48Mi"}}}]}
    profiles = {
        "plain": {},
        "greedy": {"entrypoint": ["python3", "-c", "b'x' * 2**30"], "kubernetes": small},
        "dying": {"args": "--fault exit"},
    }
    smoke = [
        {"name": "crash", "run": "echo last words >&2; exit 7"},
        {"name": "stderr", "run": "echo fine >&2", "stdout": "fine"},
        {"name": "absent", "run": ["/no/such/program"]},
        {"name": "slow", "run": "sleep 600", "timeout": 1},
        *({"name": name, "serve": name} for name in profiles),
    ]
    project.recipe(image=tenant.image, profiles=profiles, smoke=smoke)

    tests = by_name(project.run("publish", "--jobs", 8, expect=1))

    assert [tests[each["name"]]["outcome"] for each in smoke] == ["failed"] * len(smoke)
    assert (tests["crash"]["reason"], tests["crash"]["log"]) == ("exit code 7", "last words")
    assert "does not match" in tests["stderr"]["reason"]
    assert "/no/such/program" in tests["absent"]["reason"]
    assert tests["slow"]["reason"] == "timed out after 1 s"
    assert "run of one character" in tests["plain"]["reason"]
    assert "(out of memory)" in tests["greedy"]["reason"]
    assert tests["dying"]["reason"].startswith("the server exited with code 7")
    assert (tenant.tags, project.lock.exists()) == ([], False)


def test_a_profile_means_the_same_and_tests_take_turns_at_one_gpu(project, tenant, monkeypatch):
    monkeypatch.setenv("KEY", "s3cret")
    prologue = """\
shm = os.statvfs("/dev/shm")
print("shm", shm.f_blocks * shm.f_frsize >> 20, "groups", 44 in os.getgroups(), os.environ["KEY"])
print("cache", os.listdir(os.environ["VLLM_CACHE_ROOT"]), "models", os.listdir("/models"))
sys.argv += ["--api-key", os.environ["KEY"]]
"""
    scripted_base(project, "!!!!", prologue)
    pod = {
        "nodeSelector": {"kubernetes.io/hostname": NODE},
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
        "volumes": [{"name": "models", "emptyDir": {}}],
        "containers": [{"volumeMounts": [{"name": "models", "mountPath": "/models"}]}],
    }
    profile = {**XE, "devices": "/dev/dri", "shm": "32m", "groups": 44, "api_key": "KEY"}
    profile |= {"mounts": ["./models:/models", "/dev/dri/by-path:/dev/dri/by-path"]}
    test = {"serve": "p", "stdout": r"shm 32 groups True \*\*\*\ncache \[\] models \[\]"}
    project.recipe(
        project.patch("mend", MEND),
        image=tenant.image,
        profiles={"p": {**profile, "kubernetes": pod}},
        smoke=[test, {**test, "checks": "stream"}],
    )

    run = project.run("publish")

    placed = [(test["node"], test["devices"]) for test in run.result["tests"][1:]]
    assert placed == [(NODE, ["gpu.intel.com/xe: 1"])] * 2
    assert "s3cret" not in run.stdout + run.stderr


def test_compare_restarts_a_server_and_says_that_it_forwarded_a_port(project, tenant, tmp_path):
    scripted_base(project)
    profiles = {"p": XE}
    project.recipe(config={"env": {"A": "1"}}, image=tenant.image, profiles=profiles)

    run = project.run("compare", *SMALL, "--checks", "completion", "--output", tmp_path / "out")

    assert run.json["candidate"]["second_startup_seconds"] > 0
    assert "port forwarding" in run.stderr
    assert tenant.tags == []


def test_sweep_holds_a_hundred_streams_open_at_once(project, tenant, tmp_path):
    scripted_base(project)
    project.recipe(image=tenant.image, profiles={"p": {"args": "--gather 100"}})
    load = ["--concurrency", 100, "--requests", 100, "--output", tmp_path / "out"]

    run = project.run("sweep", *SMALL, *load)

    assert [point["valid"] for point in run.json["points"]] == [True]
    assert "port forwarding" in run.stderr


@pytest.fixture(scope="module")
def llama():
    """Fetched before the test enters the cluster's network."""
    return llama_layer()


def test_a_real_llama_server_passes(project, llama, tenant):
    project.base.image([llama], config=LLAMA_CONFIG)
    checks = [{"completion": {"expect": "lighthouse", "max_tokens": 16}}]
    checks += [{"stream": {"max_tokens": 16}}]
    project.recipe(image=tenant.image, profiles={"p": {}}, smoke={"serve": "p", "checks": checks})

    result = project.run("publish").result

    assert result["tests"][-1]["reason"].count(" passed: ") == 2
    assert tenant.tags == sorted(result["tags"])
