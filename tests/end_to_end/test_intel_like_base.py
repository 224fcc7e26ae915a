"""The shipped patch against real PyTorch."""

import subprocess

import pytest

from tests.support import torch_base
from tests.support.project import image_files
from tests.support.tools import run, tool
from tests.support.torch_base import MODULE, SITE

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("pytorch")]


def test_shipped_patch_lets_the_server_compile(project, registry, docker, name):
    project.base.image(torch_base.intel_like_layers(), config=torch_base.CONFIG)
    base = registry.push(project.base, f"{name}/base")
    keys = {"base": base, "image": f"{registry.host}/{name}/app"}
    project.recipe(
        str(torch_base.SHIPPED_PATCH), **keys, config={"workdir": torch_base.SOURCE_TREE}
    )
    assert "holds a second copy" in project.run("check", expect=1).stdout
    project.recipe(str(torch_base.SHIPPED_PATCH), **keys, config={"workdir": "/"})

    published = project.run("publish")

    assert published.states == {"sym-int4-traced-logging": "applied"}
    assert set(published.outcomes.values()) == {"passed"}
    assert not published.result["patches"][0]["obsolete"]
    image = f"{registry.host}/{name}/app@{published.result['digest']}"
    files = image_files(image)
    assert files.read(f"{SITE}/{MODULE}").count(b"logger.info_once") == 2
    assert b'logger.info_once("Quantised")' in files.read(f"{SITE}/{MODULE}")
    assert files.read(f"{torch_base.SOURCE_TREE}/{MODULE}") == torch_base.sym_int4().encode()

    docker.api.remove_image(f"{published.result['image']}:{published.result['tags'][0]}")
    assert docker.inspect_image(image) is None
    run("docker", "pull", image)
    assert "served [12.0, 24.0]" in run("docker", "run", "--rm", image)
    unpatched = subprocess.run(
        [tool("docker"), "run", "--rm", base], capture_output=True, text=True
    )
    assert "logging.Logger method not supported for non-export cases" in unpatched.stderr
    run("docker", "rmi", image, base)
