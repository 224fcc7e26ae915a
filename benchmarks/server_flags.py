"""`unknown-argument` and `unknown-variable`, judged by the real parsers of vLLM's wheels.

One profile holds every flag and variable of all releases. `check` judges it on each release, with
the release before as the locked base.
"""

import argparse
import json
import os
import subprocess
import tempfile
import zipfile
from pathlib import Path

from tests.support.findings import CONFIG, SITE
from tests.support.project import Project
from tests.support.python_images import debian_python
from tests.support.tools import wheel

VERSIONS = ("0.25.1", "0.26.0", "0.27.1", "0.28.0")
_ASK = """
import json, sys
import vllm.platforms
from vllm.platforms.cpu import CpuPlatform
vllm.platforms.current_platform = CpuPlatform()
from vllm.entrypoints.cli.serve import make_arg_parser
from vllm.envs import environment_variables
from vllm.utils.argparse_utils import FlexibleArgumentParser

flags = list(make_arg_parser(FlexibleArgumentParser())._option_string_actions)
variables = [name for name in environment_variables if name.startswith("VLLM_")]
with open(sys.argv[1], "w") as file:
    json.dump({"unknown-argument": flags, "unknown-variable": variables}, file)
"""


def unpack(file: Path, site: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        archive.extractall(site, [name for name in archive.namelist() if not name.endswith(".so")])


def really_known(python: str, site: Path) -> dict[str, set[str]]:
    """The flags and variables that the release has when it is imported."""
    answer = site / "known.json"
    env = {**os.environ, "PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1"}
    subprocess.run([python, "-c", _ASK, answer], env=env, check=True, stdout=subprocess.DEVNULL)
    return {kind: set(names) for kind, names in json.loads(answer.read_text()).items()}


def add_base(project: Project, version: str, site: Path) -> None:
    files = {f"{SITE}/{path.relative_to(site)}": path.read_bytes() for path in site.rglob("*.py")}
    config = CONFIG | {"Entrypoint": ["vllm", "serve"]}
    project.base.image([debian_python(), files], config=config, tag=version)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="one that has vLLM's dependencies")
    parser.add_argument("--wheels", type=Path, help="a folder of wheels; by default pip gets them")
    parser.add_argument("versions", nargs="*", default=VERSIONS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TOPSTITCH_CACHE_DIR"] = f"{scratch}/cache"
        project, known = Project(f"{scratch}/project"), {}
        for version in options.versions:
            given = options.wheels and next(options.wheels.glob(f"vllm-{version}-*.whl"))
            unpack(given or wheel(f"vllm=={version}"), site := Path(scratch, version))
            add_base(project, version, site)
            known[version] = really_known(options.python, site)
        report(project, known)


def report(project: Project, known: dict[str, dict[str, set[str]]]) -> None:
    flags, variables = (
        set().union(*(each[kind] for each in known.values()))
        for kind in ("unknown-argument", "unknown-variable")
    )
    profiles = {"all": {"args": sorted(flags), "env": dict.fromkeys(sorted(variables), "1")}}
    print(f"{len(flags)} flags and {len(variables)} variables")
    before: set[str] = set()
    for version, has in known.items():
        project.recipe(base=f"oci:../base:{version}", profiles=profiles)
        findings = project.run("check", expect=None).result["findings"]
        lacking = {
            "unknown-argument": flags - has["unknown-argument"],
            "unknown-variable": before - has["unknown-variable"],
        }
        for kind, wanted in lacking.items():
            found = {each["message"].split("`")[3] for each in findings if each["kind"] == kind}
            print(
                f"{version} {kind}: found {len(found & wanted)} of {len(wanted)}; "
                f"missed {sorted(wanted - found)}; false {sorted(found - wanted)}"
            )
        project.recipe(base=f"oci:../base:{version}")
        project.run("publish", "--untested")
        before = has["unknown-variable"]


if __name__ == "__main__":
    main()
