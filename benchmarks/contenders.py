"""Each tool's way to edit one file of the base and push the result to another repository."""

import json
import secrets
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.base import NAME, SITE
from benchmarks.timing import Sample, timed
from tests.support.project import image_files
from tests.support.tools import tool

TOPSTITCH = [Path(sys.executable).with_name("topstitch")]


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


def light_edit() -> Edit:
    old = "TRIM_BLOCKS = False"
    return Edit("jinja2/defaults.py", old, f"{old}  # {secrets.token_hex(4)}")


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

    def topstitch(self, recipe: Path, cache: Path, *flags: str) -> Sample:
        command = [*TOPSTITCH, "publish", recipe, *flags, "--json"]
        sample = timed(command, {"TOPSTITCH_CACHE_DIR": cache})
        if {patch["state"] for patch in result_of(sample)["patches"]} != {"applied"}:
            raise SystemExit(f"a patch was not applied:\n{sample.output}")
        return sample

    def buildkit(self, edit: Edit, test: str | None) -> Sample:
        """The edited file is handed over ready."""
        folder, path = self.new_folder(), f"{SITE}/{edit.file}"
        original = image_files(self.base).read(path).decode()
        (folder / "edited.py").write_text(original.replace(edit.old, edit.new))
        steps = (
            [f"COPY edited.py {path}", f"RUN {test}"] if test else [f"COPY --link edited.py {path}"]
        )
        (folder / "Dockerfile").write_text("\n".join([f"FROM {self.base}", *steps]))
        output = f"type=image,name={self.registry}/patched/{folder.name}:1,push=true,unpack=false"
        return timed(["docker", "buildx", "build", "--quiet", "--output", output, folder])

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


def result_of(sample: Sample) -> dict:
    (result,) = json.loads(sample.output)["results"]
    return result
