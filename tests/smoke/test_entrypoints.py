"""The built-in test starts what the image starts, in real containers."""

import pytest

from tests.support.images import SITE, Item, distribution, python_layer
from tests.support.wheels import make_wheel

CORE = "value = 1\n"
SERVE = "import time\ntime.sleep(600)\n"
MAIN = {"Entrypoint": ["python3", "-m", "app"]}
SOURCING = {"Entrypoint": ["sh", "-c", ". /opt/kit/vars.sh && exec python3 -m app"]}
NEEDS_KIT = "import os\nos.environ['KIT']\n"


@pytest.fixture
def image(project, name):
    """Writes a base with these modules of a package, and a recipe with these edits."""

    def write(modules, runtime, *edits, package="app", files=None, **keys):
        modules = {"__init__": "", "core": CORE, **modules}
        installed = {f"{package}/{module}.py": text for module, text in modules.items()}
        top = {"name": name, **distribution(package, installed), **(files or {})}
        project.base.image([python_layer(), top], config=runtime)
        project.recipe(*([project.patch("fix", *edits)] if edits else []), **keys)

    return write


def core_becomes(text, file="app/core.py"):
    return {"file": file, "replace": "value = 1", "with": text}


def reason(project, expect):
    return project.run("build", expect=expect).result["tests"][0]["reason"]


def console_script(module):
    text = f"import sys\nfrom {module} import main\nif __name__ == '__main__':\n sys.exit(main())\n"
    return Item(f"#!/opt/venv/bin/python3\n{text}", mode=0o755)


def test_a_cycle_that_fails_only_from_the_entry(project, runner, image):
    modules = {
        "engine": "import importlib\nimportlib.import_module('app.core')\nLIMIT = 1\n",
        "cli": "def main():\n    import app.engine\n    input()\n",
    }
    files = {"/opt/venv/bin/serve": console_script("app.cli")}
    image(modules, {"Cmd": ["serve"]}, core_becomes("from app.engine import LIMIT"), files=files)

    assert "serve: ImportError: cannot import name 'LIMIT'" in reason(project, 1)


@pytest.mark.parametrize(
    "command",
    ["uvicorn --host 0.0.0.0 app.engine:api", "python3 -m app", "python3 -m app.web"],
)
def test_a_cycle_behind_a_web_server_or_a_call_into_a_module(project, docker, image, command):
    guarded = "import {}\nif __name__ == '__main__':\n    {}\n".format
    modules = {
        "engine": "import importlib\nimportlib.import_module('app.core')\nLIMIT = 1\n",
        "cli": "def main():\n    import app.engine\n",
        "__main__": guarded("app.cli", "app.cli.main()"),
        "web": guarded("uvicorn", "uvicorn.run('app.engine:api')"),
    }
    files = distribution("uvicorn", {"uvicorn/__init__.py": "def main(): ...\n"})
    files["/opt/venv/bin/uvicorn"] = console_script("uvicorn")
    edit = core_becomes("from app.engine import LIMIT")
    image(modules, {"Cmd": command.split()}, edit, files=files)

    assert "ImportError: cannot import name 'LIMIT'" in reason(project, 1)


@pytest.mark.parametrize(
    ("sourcing", "code"),
    [(". /opt/kit/var.sh", 1), (". /opt/kit/var.sh || true", 0), (". /vault/secrets/env", 0)],
)
def test_a_new_entrypoint_that_mistypes_what_it_sources(project, docker, image, sourcing, code):
    config = {"entrypoint": ["sh", "-c", f"{sourcing} && exec python3 -m app"]}
    image({"__main__": SERVE}, MAIN, files={"/opt/kit/vars.sh": ""}, config=config)

    assert ("the nearest is vars.sh" in reason(project, code)) == bool(code)


def test_a_package_that_needs_what_is_sourced_is_judged(project, runner, image):
    modules = {"__init__": NEEDS_KIT, "__main__": "import app.core\n" + SERVE}
    files = {"/opt/kit/vars.sh": "export KIT=1\n"}

    image(modules, SOURCING, core_becomes("int('x')"), files=files)
    assert "ValueError" in reason(project, 1)
    image(modules, SOURCING, core_becomes("value = 2"), files=files)
    assert reason(project, 0) == "imported app.core\nimported the entry app"


def test_a_wheel_that_drops_a_name_which_the_server_imports(project, runner, image):
    make_wheel(project.folder / "recipes", "tok", "5.0")
    modules = {"__main__": SERVE + "import app.api\n", "api": "import tok\nvars(tok)['split']\n"}
    old = distribution("tok", {"tok/__init__.py": "split = 1\n"}, "4.0")
    image(modules, MAIN, files=old, install="tok-5.0-py3-none-any.whl")

    assert reason(project, 1) == "cannot import the entry app: KeyError: 'split'"


@pytest.mark.parametrize(("chosen", "code"), [({}, 1), ({"VLLM_PLUGINS": "other"}, 0)])
def test_a_plugin_that_cannot_be_loaded(project, docker, image, chosen, code):
    points = "[vllm.general_plugins]\nkv = kv.hooks:register\n[pytest11]\nkv = kv.absent\n"
    files = {"kv/__init__.py": "", "kv/hooks.py": "", "kv-1.dist-info/entry_points.txt": points}
    make_wheel(project.folder / "recipes", "kv", "1", files)
    image({}, {}, package="vllm", install="kv-1-py3-none-any.whl", config={"env": chosen})

    failure = "cannot import the plugin kv of vllm.general_plugins: AttributeError"
    assert reason(project, code).startswith(failure if code else "imported kv\n")


def test_vllms_engine_is_reached_with_the_real_triton(project, docker, image):
    engine = "import os, vllm.core\nassert os.environ['CUDA_VISIBLE_DEVICES'] == ''\n"
    modules = {"cli": "def main(): ...\n", "v1/engine/core": engine + "1 / vllm.core.value\n"}
    files = {"/opt/venv/bin/vllm": console_script("vllm.cli")}
    edit = core_becomes("value = 0", "vllm/core.py")
    image(modules, {"Entrypoint": ["vllm", "serve"]}, edit, package="vllm", files=files)

    assert reason(project, 1).startswith("cannot import vllm.v1.engine.core: ZeroDivisionError")


def test_a_second_copy_in_the_working_folder_must_be_patched_too(project, docker, image):
    tree = {"/src/app/__init__.py": "", "/src/app/core.py": CORE}
    edit, base = core_becomes("value = 2"), {"WorkingDir": "/src"}

    image({}, base, edit, files=tree)
    assert "holds a second copy, /src/app," in project.run("build", expect=1).stdout
    image({}, base, edit, files=tree, allow="shadowed")
    assert "holds a second copy, /src/app," in reason(project, 1)
    image({}, base, edit, {**edit, "file": "/src/app/core.py"}, files=tree)
    assert reason(project, 0) == "imported app.core"
    image({}, base, edit, files=tree, config={"workdir": "/"})
    assert reason(project, 0) == "imported app.core"


def test_a_module_that_serves_as_it_is_imported_is_stopped_there(project, docker, image):
    serving = "from http.server import *\nHTTPServer(('127.0.0.1', 8000), None).serve_forever()\n"
    modules = {"__main__": "import app.core\n", "core": CORE + serving}
    image(modules, MAIN, core_becomes("value = 2"))

    assert reason(project, 0) == "imported app.core\nimported the entry app"


def test_a_profile_with_another_entry_is_imported_too(project, docker, image):
    modules = {"__main__": SERVE, "worker": "import app.core\n1 / app.core.value\n" + SERVE}
    profiles = {"same": {"args": "--port 1"}, "other": {"entrypoint": "python3 -m app.worker"}}
    image(modules, MAIN, core_becomes("value = 0"), profiles=profiles)

    assert reason(project, 1).startswith("cannot import the entry app.worker: ZeroDivisionError")


def test_an_entrypoint_that_the_recipe_breaks_fails(project, docker, image):
    edit = {"file": "/opt/kit/vars.sh", "replace": "true", "with": "echo no kit; false"}
    image({"__main__": SERVE}, SOURCING, edit, files={"/opt/kit/vars.sh": "set -e\ntrue\n"})

    assert reason(project, 1) == "the entrypoint ends before it starts the server: no kit"


def test_a_new_entrypoint_that_leaves_out_what_was_sourced_fails(project, docker, image):
    modules, files = (
        {"__init__": NEEDS_KIT, "__main__": SERVE},
        {"/opt/kit/vars.sh": "export KIT=1"},
    )
    image(modules, SOURCING, files=files, config={"entrypoint": "python3 -m app"})

    assert reason(project, 1) == "cannot import the entry app: KeyError: 'KIT'"


def test_an_entrypoint_that_needs_a_mount_is_left_out_and_the_result_says_so(
    project, docker, image
):
    image({"__init__": NEEDS_KIT, "__main__": SERVE}, SOURCING, core_becomes("value = 2"))

    first, second, third = reason(project, 0).splitlines()

    assert first == "no patched module could be imported, so only the files were compared"
    assert second.startswith("the entrypoint fails in a test, so it was left out")
    assert third.startswith("the import of the entry app, app.core was not judged")


def test_an_entrypoint_that_asks_for_a_gpu_still_sources_its_files(project, runner, image):
    script = '#!/bin/sh -e\nGPUS=$(nvidia-smi -L)\nexport KIT=1\nexec "$@"\n'
    base = {"Entrypoint": ["/start"], "Cmd": MAIN["Entrypoint"]}
    modules, files = (
        {"__init__": NEEDS_KIT, "__main__": SERVE},
        {"/start": Item(script, mode=0o755)},
    )
    image(modules, base, core_becomes("value = 2"), files=files)

    imported, _, note = reason(project, 0).splitlines()

    assert imported == "imported app.core"
    assert note.startswith("the entrypoint fails in a test, so its errors were ignored")


def test_a_mistyped_entry_fails_unless_the_recipe_allows_it(project, docker, image):
    image({"__main__": SERVE}, MAIN, config={"entrypoint": "python3 -m app.mian"})
    assert "No module named 'app.mian'" in reason(project, 1)

    project.recipe(config={"entrypoint": "python3 -m app.mian"}, allow="import-failure")
    assert "cannot import the entry app.mian" in project.run("build").stderr


@pytest.mark.parametrize(
    ("mode", "newline", "fault"), [(644, "\n", "is not executable"), (755, "\r\n", "ends in CRLF")]
)
def test_a_new_script_that_cannot_be_executed_fails(project, streamed, image, mode, newline, fault):
    project.write("patches/fix/start", f"#!/bin/sh{newline}exec python3 -m app{newline}")
    added = {"file": "/start", "add": "start", "mode": mode}
    image({"__main__": SERVE}, MAIN, added, config={"entrypoint": "/start"})

    assert fault in project.run("build", expect=1).stdout


def test_a_run_step_that_breaks_the_server_fails(project, docker, image):
    step = f"echo 'int(\"x\")' > {SITE}/app/core.py"
    image({"__main__": "import app.core\n" + SERVE}, MAIN, run=step)

    assert "cannot import the entry app: ValueError" in reason(project, 1)
