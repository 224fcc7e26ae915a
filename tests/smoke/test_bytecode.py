"""The built-in test compiles a base's modules once, and what it keeps changes no verdict."""

import json
import random
import shutil

import pytest

from tests.support.images import SITE, distribution, python_layer
from tests.support.tools import run
from topstitch.bases.published_index import BYTECODE_BLOBS
from topstitch.layers.index_format import BYTECODE
from topstitch.recipe.lock import read_lock
from topstitch.smoke.import_bytecode import Key, record, records
from topstitch.store.cache import Cache

MODULES = {
    "__init__": (
        "import sys\n"
        "compiled = set()\n"
        "sys.addaudithook(lambda event, of: event == 'compile' and compiled.add(str(of[1])))\n"
        "def was_compiled(name):\n"
        "    return any(path.endswith(f'/app/{name}.py') for path in compiled)\n"
    ),
    "core": "import app, app.table, app.login, app.limits\nvalue = 1\n",
    "limits": "most = 5\n",
    "login": f"TOKEN = 'hf_{'a' * 30}'\n",
    "table": f"DATA = '{random.Random(1).randbytes(1_200_000).hex()}'\n",
    "checked": "assert False, 'not optimised'\n",
    "escapes": "PATTERN = '\\d'\n",
}


@pytest.fixture
def patch(project, name):
    """Writes a base, and gives a function that writes a recipe whose `app.core` runs some code."""
    files = {f"app/{module}.py": text for module, text in MODULES.items()}
    project.base.image([python_layer(), {"name": name, **distribution("app", files)}])

    def write(code, *edits, **keys):
        edit = {"file": "app/core.py", "replace": "value = 1", "with": code}
        project.recipe(project.patch("fix", edit, *edits), **keys)

    return write


def expecting(**compiled):
    """Code that fails unless each of these modules was compiled, or was not, as given."""
    return "\n".join(f"assert app.was_compiled({k!r}) is {v}, {k!r}" for k, v in compiled.items())


def reason(project, expect):
    return project.run("build", expect=expect).result["tests"][0]["reason"]


def test_a_module_is_compiled_once_and_a_patch_to_it_is_what_runs(project, patch, runner):
    patch(expecting(table=True, limits=True))
    project.run("build")
    patch(expecting(table=False, limits=False, core=True))
    project.run("build")

    # Of the same size, so that only the content tells them apart.
    patch("value = 2", {"file": "app/limits.py", "replace": "most = 5", "with": "most=1/0"})

    assert "ZeroDivisionError" in reason(project, 1)


def test_what_another_interpreter_compiled_is_not_used(project, patch, runner):
    patch("import app.checked", config={"env": {"PYTHONOPTIMIZE": "1"}})
    project.run("build")
    patch("import app.checked")
    assert "AssertionError: not optimised" in reason(project, 1)

    project.write("patches/fix/other.pth", "import sys; sys.version += ' of another build'\n")
    patch(expecting(table=True), {"file": f"{SITE}/other.pth", "add": "other.pth"})
    project.run("build")


def test_a_warning_of_the_compiler_can_still_become_an_error(project, patch, streamed):
    patch("import app.escapes")
    project.run("build")
    patch("import warnings\nwarnings.simplefilter('error')\nimport app.escapes")
    assert "invalid escape sequence" in reason(project, 1)


def test_damaged_bytecode_is_compiled_again(project, patch, streamed):
    patch("value = 2")
    project.run("build")
    (file,) = (Cache.default().root / "bytecode").glob("[!.]*")
    kept = records(file.read_bytes())
    file.write_bytes(b"".join(record(key, bytes(code[:-1]) + b"?") for key, code in kept)[:-3])

    patch(expecting(table=True))

    project.run("build")


def test_a_link_in_place_of_the_new_records_is_not_followed(project, patch, streamed, tmp_path):
    (outside := tmp_path / "records").write_bytes(record(Key(b"", b"", b"/outside"), b"code"))
    added = "/.topstitch/state/bytecode"
    patch(f"import os\nos.remove({added!r})\nos.symlink({str(outside)!r}, {added!r})")

    project.run("build")

    assert not list((Cache.default().root / "bytecode").glob("[!.]*"))


@pytest.fixture
def remote(project, patch, registry, name):
    registry.push(project.base, f"{name}/base")
    return {"base": f"{registry.host}/{name}/base:1.0", "image": f"{registry.host}/{name}/app"}


def published_blob(project, image):
    (index,) = {each.layer_index for each in read_lock(project.lock).published}
    layers = json.loads(run("crane", "manifest", f"{image}@{index}"))["layers"]
    (digest,) = (each["digest"] for each in layers if each["mediaType"] == BYTECODE)
    return digest


def stored(registry, digest):
    return next(registry.folder.glob(f"**/{digest.partition(':')[2]}/data"))


def test_a_fresh_machine_gets_the_bytecode_that_the_lock_pins(
    project, patch, runner, remote, registry
):
    project.write("patches/fix/mine.py", "private = 1\n")
    mine = {"file": "app/mine.py", "add": "mine.py"}
    patch("value = 2", mine, **remote)
    untested = project.run("publish", "--untested").result["digest"]
    project.lock.unlink()

    assert project.run("publish").result["digest"] == untested

    blob = published_blob(project, remote["image"])
    paths = {key.path.decode() for key, _ in records(stored(registry, blob).read_bytes())}
    of_app = {path.rpartition("/")[2] for path in paths if "/app/" in path}
    assert of_app == {"__init__.py", "table.py", "limits.py"}
    shutil.rmtree(Cache.default().root)
    patch(expecting(table=False, login=True), **remote)
    project.run("publish")
    assert published_blob(project, remote["image"]) == blob

    # The cache now has the index's bytecode, which a lock without that index must not get.
    project.lock.unlink()
    patch(expecting(table=True), **remote)
    project.run("build")


def test_published_bytecode_that_the_cache_cannot_read_only_costs_time(
    project, patch, streamed, remote
):
    patch("value = 2", **remote)
    project.run("publish")
    (file,) = (Cache.default().root / BYTECODE_BLOBS).glob("[!.]*")
    file.unlink()
    file.mkdir()
    patch("value = 3", **remote)

    assert "passing over the layer index" in project.run("build").stderr


def test_published_bytecode_that_was_replaced_is_passed_over(
    project, patch, streamed, remote, registry
):
    project.write("patches/fix/other.pth", f"import sys; sys.version += {remote['image']!r}\n")
    own_build = {"file": f"{SITE}/other.pth", "add": "other.pth"}
    patch("value = 2", own_build, **remote)
    project.run("publish")
    file = stored(registry, published_blob(project, remote["image"]))
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    shutil.rmtree(Cache.default().root)

    patch(expecting(table=True), own_build, **remote)

    assert "passing over the layer index" in project.run("build").stderr
