"""`install` from a package index on loopback, through the real pip."""

import json
import os
import shutil

import pytest

from tests.support.images import SITE, distribution
from tests.support.python_images import debian_python, venv
from tests.support.wheels import running_index

VERSION = SITE.split("/python")[1].split("/")[0]
PYTHON = debian_python(VERSION) | venv("/opt/venv")


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch, no_docker):
    for variable in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(variable)
    with running_index(tmp_path / "index") as running:
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", running.url)
        monkeypatch.setenv("PIP_RETRIES", "0")
        monkeypatch.setenv("UV_NO_CONFIG", "1")
        yield running


def publish(project, *arguments, expect=0):
    return project.run("publish", "--untested", *arguments, expect=expect)


def locked(project):
    wheels = json.loads(project.lock.read_text())["bases"][0]["wheels"]
    return [wheel["filename"] for wheel in wheels]


def forget_cache():
    shutil.rmtree(os.environ["TOPSTITCH_CACHE_DIR"])


def test_the_lock_keeps_the_wheel_whatever_the_index_offers_later(project, index):
    project.base.image([PYTHON])
    first = index.add("lib", "1.0")
    project.recipe(install="lib>=1")
    digest = publish(project).result["digest"]
    assert index.host not in project.lock.read_text()
    index.add("lib", "2.0")
    index.add("lib", "1.0", tag=f"cp{VERSION.replace('.', '')}-none-any")

    index.requests.clear()
    assert publish(project, "--locked").result["digest"] == digest
    assert index.requests == []

    forget_cache()
    assert publish(project, "--locked").result["digest"] == digest
    assert locked(project) == [first.name]

    project.recipe(install="lib>=1.5")
    assert "the lock does not hold" in publish(project, "--locked", expect=2).stdout


def test_a_wheel_that_changed_under_its_name_is_refused(project, index):
    project.base.image([PYTHON])
    index.add("lib", "1.0")
    project.recipe(install="lib")
    publish(project)
    lock = project.lock.read_bytes()
    index.add("lib", "1.0", {"lib.py": "other"})
    forget_cache()

    assert "does not have the locked hash" in publish(project, expect=3).stdout
    assert project.lock.read_bytes() == lock


def test_the_vendors_torch_is_never_swapped(project, index):
    project.base.image([PYTHON, distribution("torch", {"torch/__init__.py": "xpu"}, "2.9.0+xpu")])
    index.add("torch", "2.9.0")
    index.add("torch", "2.10.0")
    index.add("vision", "1.0", metadata="Requires-Dist: torch>=2.10\n")
    project.recipe(install=["vision", "torch==2.9.0"], allow="unmet-requirement")

    published = publish(project)

    assert project.built_files().read(f"{SITE}/torch/__init__.py") == b"xpu"
    assert published.result["unmet"] == [
        "vision 1.0 requires torch>=2.10, but the image has 2.9.0+xpu"
    ]
    assert "already has torch 2.9.0+xpu" in published.stderr
    assert not any("torch" in path for path in index.requests)


@pytest.mark.parametrize(
    ("library", "fitting"),
    [
        ({"/var/lib/dpkg/status": "Package: libc6\nVersion: 2.31-13\n"}, "manylinux_2_28"),
        ({"/lib64/libc.so.6": b"\0 stable release version 2.34.\n"}, "manylinux_2_34"),
        ({"/lib/ld-musl-aarch64.so.1": b"\0"}, "musllinux_1_2"),
    ],
)
def test_wheels_are_chosen_for_the_image_and_not_for_this_machine(library, fitting, project, index):
    python = debian_python("3.13") | venv("/opt/venv")
    project.base.image([python | library], architecture="arm64")
    for system in ("manylinux_2_28", "manylinux_2_34", "manylinux_2_39", "musllinux_1_2"):
        for machine in ("x86_64", "aarch64"):
            for abi in ("cp311", "cp313"):
                index.add("lib", "1.0", tag=f"{abi}-{abi}-{system}_{machine}")
    project.recipe(
        install=['lib; platform_machine == "aarch64"', 'absent; python_version < "3.13"']
    )

    publish(project)

    assert locked(project) == [f"lib-1.0-cp313-cp313-{fitting}_aarch64.whl"]


def test_a_version_that_is_not_offered_lists_those_that_are(project, index):
    project.base.image([PYTHON])
    index.add("lib", "1.0")
    project.recipe(install="lib==3")

    (error,) = project.run("check", expect=2).result["errors"]

    assert error["message"].startswith(f"there is no wheel of lib==3 for Python {VERSION}")
    assert "The newest that fit are 1.0" in error["remedy"]


def test_uvs_first_index_wins_and_a_refusal_does_not_fall_through(
    project, index, tmp_path, monkeypatch
):
    project.base.image([PYTHON])
    index.add("lib", "9.0")
    index.add("public", "1.0")
    project.recipe(install=["lib", "public"])
    with running_index(tmp_path / "private", "me:s3cret/x") as private:
        private.add("lib", "1.0")
        settings = f'\ufeff[[index]]\r\nname = "our-own"\r\nurl = "{private.url}"\r\n'
        monkeypatch.setenv("UV_CONFIG_FILE", str(project.write("uv.toml", settings)))
        monkeypatch.setenv("UV_INDEX_OUR_OWN_USERNAME", "me")
        monkeypatch.setenv("UV_INDEX_OUR_OWN_PASSWORD", "wr0ng")

        refused = publish(project, expect=3)
        assert "401" in refused.stdout
        assert "wr0ng" not in refused.stdout + refused.stderr
        assert index.requests == []

        monkeypatch.setenv("UV_INDEX_OUR_OWN_PASSWORD", "s3cret/x")
        publish(project)

    assert locked(project) == ["lib-1.0-py3-none-any.whl", "public-1.0-py3-none-any.whl"]


def test_pips_settings_file_is_followed(project, index, monkeypatch):
    project.base.image([PYTHON])
    wheel = index.add("lib", "1.0")
    settings = f"[global]\nno-index = true\nfind-links = {wheel.parent}\n"
    monkeypatch.setenv("PIP_CONFIG_FILE", str(project.write("pip.conf", settings)))
    project.recipe(install="lib")

    publish(project)

    assert (locked(project), index.requests) == ([wheel.name], [])


def test_a_wheels_address_stays_out_of_the_lock_and_the_output(project, index):
    project.base.image([PYTHON])
    wheel = index.add("lib", "1.0")
    index.login = "me:s3cret"
    project.recipe(install=f"lib @ http://me:s3cret@{index.host}/files/{wheel.name}?key=t0ken")
    published = publish(project)
    assert locked(project) == [wheel.name]
    forget_cache()
    wheel.unlink()

    failed = publish(project, expect=3)

    everything = published.stderr + failed.stdout + failed.stderr + project.lock.read_text()
    assert "404" in failed.stdout
    assert "s3cret" not in everything
    assert "t0ken" not in everything
    assert index.host not in project.lock.read_text()
