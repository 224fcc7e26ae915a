"""A volume over a patched file stops the run."""

import pytest

from tests.support.deployments import record

SERVICE = "services:\n  a:\n    image: REPO:old\n    volumes:\n    - "
POD = """\
apiVersion: v1
kind: Pod
metadata: {name: a}
spec:
  containers:
  - name: a
    image: REPO:old
    volumeMounts:
    - {name: overlay, mountPath: TARGET}
"""
FILES = {
    "compose.yaml": SERVICE + "./conf:TARGET:ro\n",
    "docker-compose.yml": SERVICE + "{type: bind, source: ./conf, target: TARGET}\n",
    "pod.yaml": POD,
    "job.sh": "srun --container-image=REPO:old --container-mounts=/a:/a,/overlay:TARGET\n",
    "a.container": "[Container]\nImage=REPO:old\nVolume=/srv/overlay:TARGET:Z\n",
}


@pytest.fixture
def repository(project, registry, name):
    repository = f"{registry.host}/{name}/app"
    project.base.image([{"srv/app/conf": "slow"}])
    patch = project.patch("fast", {"file": "/srv/app/conf", "replace": "slow", "with": "fast"})
    project.recipe(patch, image=repository)
    project.run("publish", "--untested")
    return repository


@pytest.mark.parametrize("folder", ["a.container.d", "container.d"])
def test_a_mount_in_a_drop_in_is_named(project, repository, folder):
    unit = project.write("deploy/a.container", f"[Container]\nImage={repository}:old\n")
    drop_in = project.write(f"deploy/{folder}/10.conf", "[Container]\nVolume=/overlay:/srv/app\n")

    done = project.run("pin", unit, "--untested", expect=1)

    assert f"{drop_in}:2: the mount on /srv/app" in done.stderr


@pytest.mark.parametrize("file", FILES)
def test_a_mount_is_named_only_where_it_covers_a_patched_file(project, repository, file):
    for target, hides in {"/srv/app/conf": True, "/srv/": True, "/srv/app/con": False}.items():
        text = FILES[file].replace("REPO", repository).replace("TARGET", target)
        path = project.write(f"deploy/{file}", text)
        said = project.run("pin", path, "--untested", expect=int(hides)).stderr
        assert (f"error: {path}:{text.count(chr(10))}: the mount on" in said) == hides
        assert ("/srv/app/conf" in said) == hides == (path.read_text() == text)


def test_check_fails_on_a_later_mount_even_offline_unless_it_is_marked(project, repository):
    file = project.write("pod.yaml", POD.replace("REPO", repository).replace("TARGET", "/models"))
    project.run("pin", file, "--untested")
    file.write_text(file.read_text().replace("/models", "/srv/app"))

    for flags in ([], ["--offline"]):
        done = project.run("pin", file, "--untested", "--check", *flags, expect=1)
        assert done.json["errors"][0]["line"] == 9

    file.write_text(file.read_text().replace("/srv/app}", "/srv/app}  # topstitch: ignore"))
    project.run("pin", file, "--untested", "--check")


@pytest.mark.parametrize(
    ("target", "hides"),
    [
        ("/opt/venv", True),
        ("/usr/local/lib/python3.12", True),
        ("/workspace/vllm/vllm/v1", True),
        ("/root/.cache/vllm", False),
        ("/usr/local/lib", False),
    ],
)
def test_offline_a_mount_is_judged_by_the_path_in_the_patch(project, target, hides):
    (release,) = record(project, "127.0.0.1:9/app", "v1-abc")
    patch = project.patch("fast", {"file": "vllm/v1/core.py", "replace": "slow", "with": "fast"})
    project.recipe(patch, base="vllm/vllm-openai:v1", image=release.repository)
    file = project.write("pod.yaml", release.fill(POD).replace("TARGET", target))

    done = project.run("pin", file, "--offline", "--to", "v1-abc", expect=int(hides))

    assert ("hides vllm/v1/core.py" in done.stderr) == hides


def test_offline_the_lock_tells_the_files_of_a_checkout_and_of_an_earlier_image(
    project, registry, name
):
    repository = f"{registry.host}/{name}/app"
    project.base.image([{"src/app/app/core.py": "a = 1\n", "etc/conf": "slow"}])
    for edit in (
        {"file": "/src/app/app/core.py", "replace": "a = 1", "with": "a = 2"},
        {"file": "/etc/conf", "replace": "slow", "with": "fast"},
    ):
        project.recipe(project.patch("fix", edit), image=repository)
        project.run("publish", "--untested")
    file = project.write("pod.yaml", POD.replace("REPO", repository).replace("TARGET", "/src/app"))
    pin = ("pin", file, "--untested", "--offline")

    assert "hides /src/app/app/core.py" in project.run(*pin, "--previous", expect=1).stderr
    project.run(*pin)
