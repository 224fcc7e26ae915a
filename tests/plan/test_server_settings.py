"""Flags and variables that the server in a base does not take, found with no Docker."""

import pytest

from tests.support.findings import CONFIG, SITE, installed, overwriting
from tests.support.project import topstitch
from tests.support.python_images import debian_python

pytestmark = pytest.mark.usefixtures("no_docker")

FRONTEND = """
    from vllm.engine import EngineArgs

    class Shared:
        api_key: str = ""
        @classmethod
        def add_cli_args(cls, parser):
            for name, options in get_kwargs(cls).items():
                parser.add_argument(f"--{name.replace('_', '-')}", **options)

    class Frontend(Shared):
        port: int = 8000
        show_docs: bool = True

    def make_arg_parser(parser):
        Frontend.add_cli_args(parser)
        EngineArgs.add_cli_args(parser)
"""
ENGINE = """
class EngineArgs:
    enforce_eager: bool = False
    max_len: int = 0
    swap_space: int = 0
    def add_cli_args(parser):
        parser.add_argument("--enforce-eager", **kwargs["enforce_eager"])
        parser.add_argument("--max-len", **kwargs["max_len"])
        parser.add_argument("--tensor-parallel-size", "-tp", help="see --swap-space")
        parser.add_argument("--compilation-config", "-cc")
        parser.add_argument("--kv-cache-dtype")
        parser.add_argument("--kv-cache-bytes")
        parser.add_argument("--block-size-hint")
"""
OLD_ENGINE = f"""{ENGINE}\
        parser.add_argument("--swap-space")
        parser.add_argument("--block-size")
"""
ENVS = """
if TYPE_CHECKING:
    VLLM_USE_GRAPH: bool
variables = {{"{}": lambda: 1}}
ignored = {{"VLLM_USE_GRAPH"}}
"""
BUILDS_THE_PARSER = "from vllm.entrypoints.args import make_arg_parser\nmake_arg_parser(parser)\n"
VLLM = {
    "vllm/entrypoints/cli/main.py": "def main(): ...",
    "vllm/entrypoints/cli/serve.py": BUILDS_THE_PARSER,
    "vllm/entrypoints/cli/bench.py": 'parser.add_argument("--swap-space")',
    "vllm/entrypoints/openai/api_server.py": BUILDS_THE_PARSER,
    "vllm/entrypoints/args.py": FRONTEND,
    "vllm/engine/__init__.py": "from .arg_utils import EngineArgs",
    "vllm/engine/arg_utils.py": ENGINE,
    "vllm/envs.py": ENVS.format("VLLM_USE_GRAPHS"),
    "vllm/worker.py": 'os.getenv("VLLM_READ_ELSEWHERE")',
}
OLD = {"vllm/engine/arg_utils.py": OLD_ENGINE, "vllm/envs.py": ENVS.format("VLLM_USE_GRAPH")}
SGLANG = {
    "sglang/launch_server.py": "from sglang.srt.server_args import prepare_server_args\n"
    "prepare_server_args(sys.argv)",
    "sglang/srt/server_args.py": """
        from sglang.srt.configs import Pages
        def prepare_server_args(argv):
            for field in record_fields(cls):
                parser.add_argument(*names)
            for flag in REMOVED:
                parser.add_argument(flag, error_message="removed")
    """,
    "sglang/srt/configs.py": 'class Pages:\n    page_window: A[int, "help"]',
    "sglang/srt/arg_groups/fields/model.py": """
        class Model:
            model_path: A[str, Arg(aliases=["--model"])]
            tp_size: A[int, "help"]
            derived: A[int, Arg(no_cli=True)]
    """,
}


def release(project, tag="1.0", changed=None, others=None):
    top = installed("vllm", VLLM | (changed or {})) | installed("sglang", SGLANG) | (others or {})
    config = CONFIG | {"Entrypoint": ["vllm", "serve"]}
    project.base.image([debian_python(), top], config=config, tag=tag)


def findings(run):
    """Each as its severity and the last name in its message."""
    found = run.json.get("findings") or run.json.get("results", [{}])[0].get("findings", [])
    assert run.code == any(each["severity"] == "error" for each in found), run.stderr
    return [f"{each['severity']} {each['message'].split('`')[-2]}" for each in found]


def checked(project, *patches, **profile):
    project.recipe(*patches, profiles={"gpu": profile})
    return findings(project.run("check", expect=None))


@pytest.mark.parametrize(
    ("setting", "severity"),
    [("A=--gone", "error"), ('A=; if [ -n "$OLD" ]; then A=--gone; fi', "warning")],
)
def test_a_flag_that_only_a_branch_sets_is_a_warning(project, setting, severity):
    release(project)
    entrypoint = ["sh", "-c", f"{setting}; exec vllm serve model $A"]

    assert checked(project, entrypoint=entrypoint) == [f"{severity} --gone"]


def test_every_spelling_that_the_parser_takes_is_accepted(project):
    release(project)
    args = (
        "model --port=1 --api-key -1 --no-show-docs --no-enforce-eager --max_len 5 -tp 2 -O3 "
        "--tensor-par 2 -cc.level=3 --compilation-config.sizes+ 1,2 '--not a flag' -- --file"
    )
    assert checked(project, args=args) == []


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        (
            {"args": "m --swap_space=4 --no-max-len --kv-cache x -zz 1"},
            ["error --swap-space", "error --no-max-len", "error --kv-cache", "error -zz"],
        ),
        ({"grid": {"--swap-space": [1, 2]}}, ["error --swap-space"]),
        (
            {"entrypoint": "python3 -u -m vllm.entrypoints.openai.api_server --gone"},
            ["error --gone"],
        ),
        (
            {"entrypoint": ["sh", "-c", "ls --all; vllm serve $MORE"], "env": {"MORE": "--gone"}},
            ["error --gone"],
        ),
        ({"args": "--gone", "mounts": f"/overlay:{SITE}/vllm/engine"}, ["warning --gone"]),
        ({"entrypoint": "vllm bench --gone"}, []),
        ({"entrypoint": "python3 -m other --gone"}, []),
        ({"args": "--omni --gone"}, []),
        ({"entrypoint": "sglang serve --model m --tp 2 --page-window 4"}, []),
        (
            {"entrypoint": "python3 -m sglang.launch_server --tp_size 2 --derived 1"},
            ["error --tp_size", "error --derived"],
        ),
    ],
)
def test_flags_are_judged_by_the_parser_that_gets_them(project, profile, expected):
    release(project)
    assert checked(project, **profile) == expected


def test_a_patch_a_plugin_and_the_entrypoint_may_add_flags(project):
    plugin = installed("vendor", {"vendor/platform.py": "parser.add_argument('--tiles')"})
    plugin[f"{SITE}/vendor-1.0.dist-info/entry_points.txt"] = (
        "[vllm.platform_plugins]\nvendor = vendor:register\n"
    )
    script = '#!/bin/sh\nif [ "$1" = --warm ]; then shift; fi\nexec vllm serve "$@"\n'
    release(project, others=plugin | {"/start.sh": script})
    file = "vllm/engine/arg_utils.py"
    patch = overwriting(project, "back", {file: ENGINE}, {file: OLD_ENGINE})
    args = "--warm --tiles 2 --swap-space 4 --gone"

    assert checked(project, patch, entrypoint="/start.sh", args=args) == ["error --gone"]


def test_a_parser_that_cannot_be_followed_gives_only_warnings(project):
    release(
        project, changed={"vllm/entrypoints/cli/serve.py": f"{BUILDS_THE_PARSER}p.add_argument(x)"}
    )
    assert checked(project, args="--gone") == ["warning --gone"]


@pytest.fixture
def upgrading(project):
    """A recipe that is published on an old base, beside a new one."""
    release(project, changed=OLD)
    release(project, "2.0")
    env = {"VLLM_USE_GRAPH": "1", "VLLM_READ_ELSEWHERE": "1", "VLLM_NEVER_READ": "1"}
    profile = {"args": "--swap-space 4 --block-size 8", "env": env}
    project.recipe(profiles={"gpu": profile})
    assert findings(project.run("publish", "--untested")) == []
    return profile


REMOVED = ["error --swap-space", "warning --block-size", "warning VLLM_USE_GRAPH"]


def test_check_and_publish_name_what_a_new_base_removed(project, upgrading):
    run = project.run("check", "--base", f"oci:{project.folder}/base:2.0", expect=1)
    assert findings(run) == REMOVED
    assert run.result["findings"][-1]["message"].endswith("the nearest is VLLM_USE_GRAPHS")

    project.recipe(base="oci:../base:2.0", profiles={"gpu": upgrading})
    assert findings(project.run("publish", "--untested", expect=1)) == REMOVED
    project.recipe(base="oci:../base:2.0", profiles={"gpu": upgrading}, allow="--swap-space")
    project.run("publish", "--untested")


def test_bump_stops_at_a_removed_flag(project, upgrading):
    before = project.file.read_text()
    assert findings(project.run("bump", "--to", "2.0", expect=1)) == REMOVED
    assert project.file.read_text() == before


def test_pin_names_what_a_container_passes_in_vain(project, registry, name):
    repository = f"{registry.host}/{name}/app"
    for tag, changed in (("1.0", OLD), ("2.0", None)):
        release(project, tag, changed)
        project.recipe(base=f"oci:../base:{tag}", image=repository)
        project.run("publish", "--untested")
    text = (
        f"[Container]\nImage={repository}:old\nEnvironment=VLLM_USE_GRAPH=1\n"
        "Exec=model --api-key hunter2 --max-length 4\n"
    )
    unit = project.write("deploy/a.container", text)

    said = topstitch("pin", project.file, unit, "--untested", expect=1).stderr

    assert f"{unit}:3: the container sets `VLLM_USE_GRAPH`" in said
    assert f"{unit}:4: the container passes `--max-length`" in said
    assert ("the nearest is --max-len" in said, "hunter2" in said) == (True, False)
    assert unit.read_text() == text
    unit.write_text(text.replace("--max-length", "--max-len"))
    project.run("pin", unit, "--untested")
