"""The built-in test's probe, run by this machine's Python on files that would fool a weaker one."""

import hashlib
import json
import os
import py_compile
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES

import pytest

from topstitch.smoke import import_probe

NEW = b"STATE = 'new'\n"


@pytest.fixture
def module(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__init__.py").write_text("raise RuntimeError('needs a GPU')\n")
    (tmp_path / "app/core.py").write_bytes(NEW)
    return tmp_path / "app/core.py"


def faults(module, expected=NEW, program=None):
    folder = module.parents[1]
    request = {
        "files": [["app/core.py", expected and hashlib.sha256(expected).hexdigest(), True]],
        "versions": {},
        "program": program,
        "options": ["-B"],
        "first_folders": [] if program else [str(folder)],
    }
    (folder / "request.json").write_text(json.dumps(request))
    command = [sys.executable, "-B", import_probe.__file__, folder / "request.json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert bool(done.returncode) == bool(done.stderr)
    return done.stderr


def test_the_package_is_judged_without_being_imported(module):
    assert faults(module) == ""
    assert "which is not the patched file" in faults(module, b"other")
    assert "which is not the patched file" in faults(module, None)


@pytest.mark.parametrize("mode", ["TIMESTAMP", "UNCHECKED_HASH"])
def test_bytecode_that_python_would_trust_is_a_fault(mode, module):
    module.write_bytes(NEW.replace(b"new", b"old"))
    os.utime(module, (1, 1))
    py_compile.compile(module, invalidation_mode=py_compile.PycInvalidationMode[mode])
    module.write_bytes(NEW)
    os.utime(module, (1, 1))

    assert "stale bytecode hides" in faults(module)


def test_a_compiled_module_of_the_same_name_is_a_fault(module):
    module.with_name(f"core{EXTENSION_SUFFIXES[0]}").touch()

    assert f"core{EXTENSION_SUFFIXES[0]} instead of" in faults(module)


def test_the_python_that_the_program_names_is_asked(module, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "v"], check=True)
    program = tmp_path / "serve"
    program.write_text(f"#!{tmp_path}/v/bin/python\n")
    program.chmod(0o755)

    assert faults(module, program=str(program)) == f"{tmp_path}/v/bin/python finds no app/core.py\n"
