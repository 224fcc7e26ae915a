"""Each tool's way to edit one file of the base and push the result to another repository."""

import json
import secrets
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.large_base import NAME, SITE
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


def torch_edit() -> Edit:
    old = "import math"
    return Edit("torch/nn/modules/linear.py", old, f"{old}  # {secrets.token_hex(4)}")


class Contenders:
    def __init__(self, registry: str, scratch: Path):
        self.registry = registry
        self.base = f"{registry}/{NAME}"
        self._scratch = scratch

    def new_folder(self) -> Path:
        folder = self._scratch / secrets.token_hex(6)
        folder.mkdir()
        return folder

    def recipe(self, edits: Sequence[Edit], registry: str = "", base: str = "") -> Path:
        """One patch for each edit."""
        folder = self.new_folder()
        for number, edit in enumerate(edits):
            (folder / f"fix-{number}").mkdir()
            patch = {"edits": [{"file": edit.file, "replace": edit.old, "with": edit.new}]}
            (folder / f"fix-{number}/patch.yaml").write_text(json.dumps(patch))
        recipe = {
            "base": base or self.base,
            "image": f"{registry or self.registry}/patched/{folder.name}",
            "patches": [f"fix-{number}" for number in range(len(edits))],
        }
        (folder / "vllm.yaml").write_text(json.dumps(recipe))
        return folder / "vllm.yaml"

    def topstitch(self, recipe: Path, cache: Path, program: Sequence[object] = TOPSTITCH) -> Sample:
        command = [*program, "publish", recipe, "--untested", "--json"]
        sample = timed(command, {"TOPSTITCH_CACHE_DIR": cache})
        if {patch["state"] for patch in result_of(sample)["patches"]} != {"applied"}:
            raise SystemExit(f"a patch was not applied:\n{sample.output}")
        return sample

    def docker(self, edit: Edit) -> Sample:
        """Given an edit that it has seen, Docker only finds its cached layer and pushes that."""
        folder, image = self._dockerfile(edit)
        script = f"docker build --quiet --tag {image} {folder} && docker push --quiet {image}"
        # The classic builder needs no plugin.
        return timed(["sh", "-c", script], {"DOCKER_BUILDKIT": 0})

    def buildah(self, edit: Edit) -> Sample:
        folder, image = self._dockerfile(edit)
        store = self.new_folder()
        buildah = f"buildah --root {store}/root --runroot {store}/run --storage-driver overlay"
        build = f"{buildah} bud --quiet --tls-verify=false --isolation chroot -t {image} {folder}"
        try:
            return timed(["sh", "-c", f"{build} && {buildah} push -q --tls-verify=false {image}"])
        finally:
            timed(["sh", "-c", f"{buildah} rmi --all --force"])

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

    def _dockerfile(self, edit: Edit) -> tuple[Path, str]:
        """The edited file is handed over ready, which spares the peer a container."""
        folder, path = self.new_folder(), f"{SITE}/{edit.file}"
        original = image_files(self.base).read(path).decode()
        (folder / "edited.py").write_text(original.replace(edit.old, edit.new))
        (folder / "Dockerfile").write_text(f"FROM {self.base}\nCOPY edited.py {path}\n")
        return folder, f"{self.registry}/patched/{folder.name}:1"


def result_of(sample: Sample) -> dict:
    (result,) = json.loads(sample.output)["results"]
    return result
