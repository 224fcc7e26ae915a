"""Each path of docs/move-in.md, on the files of vLLM 0.25.1, and then a bump to 0.26.0."""

import zipfile
from functools import cache

import pytest

from tests.support import torch_base
from tests.support.authoring import actions
from tests.support.images import SITE, distribution, layer, python_layer
from tests.support.project import image_files, topstitch
from tests.support.tools import run, wheel

pytestmark = pytest.mark.slow

SERVER = "vllm/entrypoints/openai/api_server.py"
OLD, NEW = b"Supported tasks: %s", b"Tasks: %s"
SCRIPT = f"""\
import pathlib
file = pathlib.Path("{SITE}/{SERVER}")
file.write_bytes(file.read_bytes().replace({OLD}, {NEW}))
"""


@cache
def sources(version):
    with zipfile.ZipFile(wheel(f"vllm=={version}")) as archive:
        names = (name for name in archive.namelist() if name.endswith(".py"))
        return {name: archive.read(name) for name in names}


@cache
def vllm_layer(version):
    return layer(distribution("vllm", sources(version), version))


def fixed(version):
    assert OLD in sources(version)[SERVER]
    return sources(version)[SERVER].replace(OLD, NEW)


def from_image(project, registry, name):
    top = {f"{SITE}/{SERVER}": fixed("0.25.1"), f"{SITE}/{SERVER}.orig": ""}
    project.base.image([python_layer(), vllm_layer("0.25.1"), top], "mine")
    topstitch("import", "oci:base:mine", "--base", "oci:base:0.25.1", "-o", project.file)


def from_compose(project, registry, name):
    project.write("api_server.py", fixed("0.25.1"))
    service = {"image": "oci:base:0.25.1", "volumes": [f"./api_server.py:{SITE}/{SERVER}:ro"]}
    file = project.write("compose.yaml", {"services": {"llm": service}})
    topstitch("import", "--compose", file, "--service", "llm", "-o", project.file)


def from_script(project, registry, name):
    project.recipe(base="oci:../base:0.25.1")
    project.run("capture", "fix", "--script", project.write("scripts/fix.py", SCRIPT))


def from_container(project, registry, name):
    project.recipe(base="oci:../base:0.25.1")
    image = registry.push(project.base, name, "0.25.1")
    run("docker", "run", "--name", name, image, "python3", "-c", SCRIPT)
    try:
        project.run("capture", "fix", "--container", name)
    finally:
        run("docker", "rm", name)
        run("docker", "rmi", image)


def built_sources(project, version):
    digest = project.run("publish", "--untested").result["digest"]
    (folder,) = [*project.folder.glob("out"), *project.folder.glob("images/*")]
    files = image_files(f"oci:{folder}@{digest}")
    return {name: files.read(f"{SITE}/{name}") for name in sources(version)}


@pytest.fixture
def bases(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    for version in ("0.25.1", "0.26.0"):
        project.base.image([python_layer(), vllm_layer(version)], version)


@pytest.mark.parametrize("path", [from_image, from_compose, from_script, from_container])
def test_the_result_has_the_same_files_and_survives_a_bump(
    project, bases, registry, docker, name, path
):
    path(project, registry, name)

    assert built_sources(project, "0.25.1") == {**sources("0.25.1"), SERVER: fixed("0.25.1")}
    assert set(actions(project.run("bump")).values()) == {"kept"}
    assert built_sources(project, "0.26.0") == {**sources("0.26.0"), SERVER: fixed("0.26.0")}


def test_a_log_that_names_a_real_function(project, bases):
    project.recipe(base="oci:../base:0.25.1")
    above = sources("0.25.1")[SERVER].decode().partition(OLD.decode())[0]
    function = above.rpartition("def ")[2].partition("(")[0]
    frame = f'File "{SITE}/{SERVER}", line {above.count(chr(10)) + 1}, in {function}'
    project.run("capture", "fix", "--log", project.write("log", f"from user code:\n  {frame}\n"))

    for version in ("0.25.1", "0.26.0"):
        project.run("bump", "--to", version)
        built, original = built_sources(project, version), sources(version)
        assert [name for name in built if built[name] != original[name]] == [SERVER]
        assert built[SERVER].count(OLD) == original[SERVER].count(OLD) - 1


@pytest.mark.xdist_group("pytorch")
def test_real_pytorch_fails_is_captured_published_and_compiles(project, docker):
    project.base.image(torch_base.intel_like_layers(), config=torch_base.CONFIG)
    project.recipe(config={"workdir": "/"})
    failed = topstitch("run", project.file, expect=1)
    assert "logging.Logger method not supported" in failed.stderr

    project.run("capture", "logging", "--log", project.write("server.log", failed.stderr))

    assert set(project.run("publish").outcomes.values()) == {"passed"}
    assert "served [12.0, 24.0]" in topstitch("run", project.file).stdout
    patched = project.built_files().read(f"{torch_base.SITE}/{torch_base.MODULE}")
    assert patched.count(b"logger.info_once") == 2
