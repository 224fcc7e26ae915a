"""The built-in test's probe, run by this machine's Python on files that would fool a weaker one."""

import hashlib
import json
import os
import py_compile
import subprocess
import sys
from dataclasses import asdict
from importlib.machinery import EXTENSION_SUFFIXES

import pytest

from topstitch.smoke import import_probe
from topstitch.smoke.probing import Request

NEW = b"STATE = 'new'\n"


@pytest.fixture
def module(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__init__.py").write_text("raise RuntimeError('needs a GPU')\n")
    (tmp_path / "app/core.py").write_bytes(NEW)
    return tmp_path / "app/core.py"


def faults(module, expected=NEW, program=None):
    folder = module.parents[1]
    files = [["app/core.py", expected and hashlib.sha256(expected).hexdigest(), True]]
    (folder / "request.json").write_text(json.dumps(asdict(Request(files))))
    entry = ["program", program] if program else ["module", "app"]
    command = [sys.executable, "-B", import_probe.__file__, "request.json", *entry]
    said = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    return "\n".join(json.loads(said.partition(import_probe.REPORT)[2])["faults"])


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
    program = tmp_path / "v/bin/serve"
    program.write_text(f"#!{tmp_path}/v/bin/python\n")
    program.chmod(0o755)

    assert faults(module, program=str(program)) == f"{tmp_path}/v/bin/python finds no app/core.py"
