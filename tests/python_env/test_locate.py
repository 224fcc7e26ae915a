"""Which copy is live, and how many layers it takes to say so."""

from dataclasses import dataclass, field

import pytest

from tests.support.images import symlink
from tests.support.python_images import (
    SYSTEM_PATH,
    built_python,
    config_of,
    debian_python,
    flattened,
    venv,
    view_of,
)
from topstitch.errors import InputError
from topstitch.python_env.locate import PythonEnvironment

DIST = "/usr/local/lib/python3.12/dist-packages"
BUILT = "/usr/local/lib/python3.12/site-packages"
VENV = "/opt/venv/lib/python3.12/site-packages"
CONDA = "/opt/conda/lib/python3.12/site-packages"
USER = "/root/.local/lib/python3.12/site-packages"
CUDA = "/usr/local/nvidia/bin:/usr/local/cuda/bin"
ONEAPI = "/opt/intel/oneapi/mpi/2021.15/bin:/opt/intel/oneapi/compiler/2025.1/bin"
IN_VENV = {"PATH": f"/opt/venv/bin:{SYSTEM_PATH}"}
FINDER = "__editable___vllm_0_5_finder"


def copy(folder):
    return {f"{folder}/vllm/__init__.py": "", f"{folder}/vllm/core.py": folder}


def editable(site, source):
    return {
        f"{site}/__editable__.vllm-0.5.pth": f"import {FINDER}; {FINDER}.install()",
        f"{site}/{FINDER}.py": f"MAPPING: dict[str, str] = {{'vllm': '{source}/vllm'}}\n1 / 0\n",
    }


@dataclass
class Case:
    live: str
    lower: dict
    top: dict
    env: dict = field(default_factory=dict)
    runtime: dict = field(default_factory=dict)
    python: str | None = None

    def locate(self, files):
        config = config_of(self.env, **self.runtime)
        return PythonEnvironment(files, config, self.python).locate("vllm/core.py")


WITH_VENV = debian_python() | venv("/opt/venv")
SETTLED_BY_THE_TOP = {
    "vllm-openai": Case(
        DIST,
        debian_python("3.10")
        | debian_python()
        | {"/usr/bin/python3": symlink("/etc/alternatives/python3")}
        | {"/etc/alternatives/python3": symlink("/usr/bin/python3.12")},
        copy(DIST) | {"/usr/local/bin/vllm": "#!/usr/bin/python3\n"},
        {"PATH": f"{CUDA}:{SYSTEM_PATH}"},
        {"Entrypoint": ["vllm", "serve"], "WorkingDir": "/vllm-workspace"},
    ),
    "llm-scaler": Case(
        VENV,
        WITH_VENV,
        copy(VENV) | copy("/llm-scaler/vllm"),
        {
            "PATH": f"{ONEAPI}:/opt/venv/bin:{SYSTEM_PATH}",
            "PYTHONPATH": "/opt/intel/oneapi/advisor/2025.1/pythonapi",
        },
        {
            "Entrypoint": ["bash", "-c", "source /opt/intel/oneapi/setvars.sh && vllm serve $@"],
            "WorkingDir": "/llm-scaler/vllm",
        },
    ),
    "sglang": Case(
        "/sgl-workspace/python",
        debian_python(),
        copy("/sgl-workspace/python") | editable(DIST, "/sgl-workspace/python"),
        {"PATH": f"{CUDA}:{SYSTEM_PATH}"},
        {"Entrypoint": ["/opt/nvidia/nvidia_entrypoint.sh"], "Cmd": ["/bin/bash"]},
    ),
    "venv over a system copy": Case(VENV, WITH_VENV | copy(DIST), copy(VENV), IN_VENV),
    "VIRTUAL_ENV behind other tools": Case(
        VENV,
        WITH_VENV,
        copy(VENV),
        {"PATH": f"/opt/tools/bin:/opt/venv/bin:{SYSTEM_PATH}", "VIRTUAL_ENV": "/opt/venv"},
    ),
    "python:3.12": Case(
        BUILT,
        debian_python() | built_python("/usr/local"),
        copy(BUILT),
        {"PATH": f"/usr/local/bin:{SYSTEM_PATH}"},
    ),
    "conda": Case(
        CONDA,
        built_python("/opt/conda"),
        copy(CONDA) | {"/opt/conda/lib/python3.1": symlink("python3.12")},
        {"PATH": f"{CUDA}:/opt/conda/bin:{SYSTEM_PATH}"},
    ),
    "named by the recipe": Case(
        VENV, WITH_VENV, copy(VENV) | copy(DIST), python="/opt/venv/bin/python3"
    ),
    "named by the entrypoint": Case(
        VENV,
        WITH_VENV,
        copy(VENV) | copy(DIST),
        runtime={"Entrypoint": ["tini", "--", "/opt/venv/bin/python", "-u", "-m", "vllm"]},
    ),
    "named behind a program that takes values": Case(
        VENV,
        WITH_VENV,
        copy(VENV) | copy(DIST),
        runtime={"Cmd": ["numactl", "-N", "0", "/opt/venv/bin/python", "-m", "vllm"]},
    ),
    "named by the program's first line": Case(
        VENV,
        WITH_VENV,
        copy(VENV) | copy(DIST) | {"/usr/local/bin/vllm": "#!/opt/venv/bin/python\n"},
        runtime={"Cmd": ["vllm", "serve"]},
    ),
    "activated by the command": Case(
        VENV,
        WITH_VENV,
        copy(VENV) | copy(DIST),
        runtime={"Cmd": ["/bin/sh", "-c", ". /opt/venv/bin/activate; exec vllm serve"]},
    ),
    "named in a script of several lines": Case(
        VENV,
        WITH_VENV,
        copy(VENV) | copy(DIST),
        runtime={"Cmd": ["bash", "-lc", "# go\n/opt/venv/bin/python \\\n -m vllm 2>&1 | tee log"]},
    ),
    "PYTHONPATH": Case("/src", debian_python() | copy(DIST), copy("/src"), {"PYTHONPATH": "/src"}),
}
OUTRANKED_FROM_BELOW = {
    "a venv": Case(VENV, WITH_VENV | copy(VENV), copy(DIST), IN_VENV),
    "the system before a venv": Case(
        DIST,
        WITH_VENV | copy(DIST),
        copy(VENV),
        {"PATH": f"{SYSTEM_PATH}:/opt/venv/bin", "VIRTUAL_ENV": "/opt/venv"},
    ),
    "conda before a venv": Case(
        CONDA,
        WITH_VENV | built_python("/opt/conda") | copy(CONDA),
        copy(VENV),
        {"PATH": "/opt/conda/bin:/opt/venv/bin", "VIRTUAL_ENV": "/opt/venv"},
    ),
    "an unknown folder on PATH": Case(
        "/app/lib/python3.12/site-packages",
        WITH_VENV | venv("/app") | copy("/app/lib/python3.12/site-packages"),
        copy(VENV),
        {"PATH": "/app/bin:/opt/venv/bin"},
    ),
    "PYTHONPATH": Case("/src", debian_python() | copy("/src"), copy(DIST), {"PYTHONPATH": "/src"}),
    "the working folder": Case(
        "/src",
        debian_python() | copy("/src"),
        copy(DIST),
        runtime={"Cmd": ["python3", "-m", "vllm"], "WorkingDir": "/src"},
    ),
    "a script's folder": Case(
        "/src",
        debian_python() | copy("/src"),
        copy(DIST),
        runtime={"Cmd": ["python3", "/src/s.py"]},
    ),
    "the user site": Case(
        USER, debian_python() | copy(USER), copy(DIST), {"PATH": f"{SYSTEM_PATH}:/root/.local/bin"}
    ),
    "another user's site": Case(
        "/home/app/.local/lib/python3.12/site-packages",
        debian_python()
        | copy("/home/app/.local/lib/python3.12/site-packages")
        | {"/etc/passwd": "app:x:1000:1000::/home/app:/bin/sh\n"},
        copy(DIST),
        runtime={"User": "1000:1000"},
    ),
    "python:3.12 before Debian's": Case(
        BUILT,
        debian_python() | built_python("/usr/local") | copy(BUILT),
        copy(DIST),
        {"PATH": f"/usr/local/bin:{SYSTEM_PATH}"},
    ),
    "pip's before apt's": Case(
        DIST, debian_python() | copy(DIST), copy("/usr/lib/python3/dist-packages")
    ),
    "the site before its .pth": Case(
        DIST, debian_python() | copy(DIST), copy("/src") | {f"{DIST}/src.pth": "/src\n"}
    ),
    "a program whose first line is below": Case(
        VENV,
        WITH_VENV | copy(VENV) | {"/srv/start": "#!/opt/venv/bin/python\n"},
        copy(DIST),
        runtime={"Entrypoint": ["/srv/start"]},
    ),
    "VIRTUAL_ENV alone": Case(VENV, WITH_VENV, copy(VENV), {"VIRTUAL_ENV": "/opt/venv"}),
    "a venv that shares": Case(
        DIST, debian_python() | venv("/opt/venv", shares=True), copy(DIST), IN_VENV
    ),
}
CASES = {f"top: {name}": case for name, case in SETTLED_BY_THE_TOP.items()} | OUTRANKED_FROM_BELOW


@pytest.mark.parametrize("case", SETTLED_BY_THE_TOP.values(), ids=SETTLED_BY_THE_TOP)
def test_lower_layers_are_not_read(case, tmp_path):
    files = view_of(tmp_path, [case.lower, case.top], unreadable=1)

    assert case.locate(files) == f"{case.live}/vllm/core.py"


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_layers_and_a_flat_view_agree(case, tmp_path):
    files = view_of(tmp_path, [case.lower, case.top])

    assert case.locate(files) == case.locate(flattened(files)) == f"{case.live}/vllm/core.py"


def environment(tmp_path, *layers, python=None, **config):
    return PythonEnvironment(view_of(tmp_path, layers), config_of(**config), python)


def test_other_copies_are_listed_but_vendored_ones_are_not(tmp_path):
    copies = copy(VENV) | copy(DIST) | copy("/src") | copy(f"{VENV}/ray/_vendor")

    package = environment(tmp_path, WITH_VENV | copies, env=IN_VENV).package("vllm")

    assert package.others == ("/src/vllm", f"{DIST}/vllm")


def test_a_source_tree_alone_is_not_live(tmp_path):
    python = environment(tmp_path, debian_python() | copy("/src"), WorkingDir="/src")

    assert python.locate("vllm/core.py") is None


@pytest.mark.parametrize("layer", [WITH_VENV | copy(VENV), copy(VENV) | copy(CONDA)])
def test_an_open_question_asks_for_python(layer, tmp_path):
    with pytest.raises(InputError, match=rf"(?s){VENV}/vllm.*Set `python`"):
        environment(tmp_path, layer).locate("vllm/core.py")


def test_a_python_that_is_not_there_is_named(tmp_path):
    python = environment(tmp_path, debian_python() | copy(DIST), python="/opt/bin/python3")

    with pytest.raises(InputError, match="the image has no /opt/bin/python3"):
        python.locate("vllm/core.py")


def test_an_absolute_path_into_a_copy_that_is_not_imported_gets_a_warning(project):
    env = {"Env": [f"PATH={IN_VENV['PATH']}"]}
    project.base.image([WITH_VENV, copy(VENV) | copy("/src")], config=env)

    def warnings(folder):
        edit = {"file": f"{folder}/vllm/core.py", "replace": folder, "with": "fixed = 1"}
        project.recipe(project.patch("fix", edit))
        return project.run("check").stderr

    assert f"not in the copy that Python imports, which is {VENV}/vllm" in warnings("/src")
    assert "not in the copy" not in warnings(VENV)
