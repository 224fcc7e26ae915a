"""Each tool's way to edit one file of the base and push the result to another repository."""

import json
import secrets
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.base import NAME
from benchmarks.timing import Sample, timed
from tests.support.project import image_files
from tests.support.tools import tool
from tests.support.vllm_base import SITE
from topstitch.python_env.server_entry import SERVER_MODULES
from topstitch.smoke.import_worker import OBJECTS_PER_COLLECTION

TOPSTITCH = [Path(sys.executable).with_name("topstitch")]
# What the built-in test imports for a patch to vLLM: the entry, the imports of its `main`, the
# server's modules and its plugins.
_COMMANDS = ["main", "benchmark.main", "collect_env", "launch", "openai", "run_batch", "serve"]
_MODULES = [
    *(f"vllm.entrypoints.cli.{command}" for command in _COMMANDS),
    *(name for name in SERVER_MODULES["vllm"] if ".launchers." not in name),  # Of later releases.
    *(f"vllm.plugins.lora_resolvers.{name}_resolver" for name in ("filesystem", "hf_hub")),
]
# As in that test, vLLM keeps the real Triton, and Python does not tidy up at its end.
_PYTHON = ["env", "CUDA_VISIBLE_DEVICES=", "HIP_VISIBLE_DEVICES=", "python3"]
_IMPORTS = f"import os, {', '.join(_MODULES)}; os._exit(0)"


@dataclass(frozen=True)
class Edit:
    file: str
    old: str
    new: str

    @property
    def sed(self) -> str:
        return f"sed -i {shlex.quote(f's/{self.old}/{self.new}/')}"


def vllm_edit() -> Edit:
    """Never the same twice, so that no tool can reuse an earlier result."""
    old = "HANDSHAKE_TIMEOUT_MINS = 5"
    return Edit("vllm/v1/engine/core.py", old, f"{old}0  # {secrets.token_hex(4)}")


class Contenders:
    def __init__(self, registry: str, scratch: Path):
        self.registry = registry
        self.base = f"{registry}/{NAME}"
        self._scratch = scratch

    def new_folder(self) -> Path:
        folder = self._scratch / secrets.token_hex(6)
        folder.mkdir()
        return folder

    def recipe(self, edits: Sequence[Edit], folder: Path | None = None, **keys: object) -> Path:
        """One patch for each edit. In a `folder` that had a recipe, the lock stays."""
        folder = folder or self.new_folder()
        for number, edit in enumerate(edits):
            (folder / f"fix-{number}").mkdir(exist_ok=True)
            patch = {"edits": [{"file": edit.file, "replace": edit.old, "with": edit.new}]}
            (folder / f"fix-{number}/patch.yaml").write_text(json.dumps(patch))
        recipe = {
            "base": self.base,
            "image": f"{self.registry}/patched/{folder.name}",
            "patches": [f"fix-{number}" for number in range(len(edits))],
            **keys,
        }
        (folder / "vllm.yaml").write_text(json.dumps(recipe))
        return folder / "vllm.yaml"

    def topstitch(self, recipe: Path, cache: Path, *flags: str, is_fresh: bool = False) -> Sample:
        command = [*TOPSTITCH, "publish", recipe, *flags, "--json"]
        # A fresh machine's Docker does not hold the base.
        from_docker = {"TOPSTITCH_READ_FROM_DOCKER": "never"} if is_fresh else {}
        sample = timed(command, {"TOPSTITCH_CACHE_DIR": cache, **from_docker})
        result = result_of(sample)
        if {patch["state"] for patch in result["patches"]} != {"applied"}:
            raise SystemExit(f"a patch was not applied:\n{sample.output}")
        if any("not judged" in test["reason"] for test in result["tests"]):
            raise SystemExit(f"an import was not judged:\n{sample.output}")
        return sample

    def buildkit(self, edit: Edit, *, tested: bool) -> Sample:
        """The edited file is handed over ready."""
        folder, path = self.new_folder(), f"{SITE}/{edit.file}"
        original = image_files(self.base).read(path).decode()
        (folder / "edited.py").write_text(original.replace(edit.old, edit.new))
        test = f"RUN {json.dumps([*_PYTHON, '-B', '-c', _IMPORTS])}"
        steps = [f"COPY edited.py {path}", test] if tested else [f"COPY --link edited.py {path}"]
        (folder / "Dockerfile").write_text("\n".join([f"FROM {self.base}", *steps]))
        output = f"type=image,name={self.registry}/patched/{folder.name}:1,push=true,unpack=false"
        return timed(["docker", "buildx", "build", "--quiet", "--output", output, folder])

    def imports_alone(self, container: str, *, tuned: bool = False) -> Sample:
        """The limit: only the imports, in a running container that keeps their bytecode.

        If `tuned`, Python collects garbage as seldom as in the built-in test.
        """
        tuning = f"import gc; gc.set_threshold({OBJECTS_PER_COLLECTION}); " if tuned else ""
        return _in_container(container, tuning + _IMPORTS)

    def imported_sources(self, container: str) -> set[str]:
        """The packages' source files that the limit's imports load."""
        files = "[vars(each).get('__file__') for each in list(sys.modules.values())]"
        code = f"import sys, {', '.join(_MODULES)}; print(*{files}, sep='\\n')"
        lines = _in_container(container, code).output.splitlines()
        return {line for line in lines if line.startswith(SITE) and line.endswith(".py")}

    def crane(self, edit: Edit) -> Sample:
        folder, crane, path = self.new_folder(), tool("crane"), f"{SITE[1:]}/{edit.file}"
        image = f"{self.registry}/patched/{folder.name}:1"
        steps = [
            f"cd {folder}",
            f"{crane} export {self.base} - | tar --extract --occurrence=1 {path}",
            f"{edit.sed} {path}",
            f"tar --create --file layer.tar {path}",
            f"{crane} append --base {self.base} --new_layer layer.tar --new_tag {image}",
        ]
        return timed(["sh", "-c", " && ".join(steps)])


def _in_container(container: str, code: str) -> Sample:
    """Time Python code in a running container, and then end what it left running.

    One of vLLM's dependencies starts two compilers as it is imported, which would otherwise take
    both cores from the next case.
    """
    sample = timed(["docker", "exec", container, *_PYTHON, "-c", code])
    timed(["docker", "exec", container, "sh", "-c", "kill -9 -1 || true"])
    return sample


def result_of(sample: Sample) -> dict:
    (result,) = json.loads(sample.output)["results"]
    return result
