"""The promotion of a second patch, to a registry and to a Docker host that have the first."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.base import NAME, registry_with_base
from benchmarks.contenders import TOPSTITCH, Contenders, result_of, vllm_edit
from benchmarks.relay import relaying
from benchmarks.timing import Figures, Sample, timed
from tests.support.tools import run, tool

TO_REGISTRY = "Topstitch, promoting a second patch to a registry"
ORAS = "oras cp -r, a second patch"
TO_DOCKER = "Topstitch, promoting a second patch to Docker"
SAVE_AND_LOAD = "docker save, piped to docker load, a second patch"


class Promotions:
    def __init__(self, tools: Contenders, folder: Path, cache: Path, figures: Figures):
        """`folder` holds a recipe that was published with `cache`."""
        self._tools, self._cache, self._figures = tools, cache, figures
        self._recipe = folder / "vllm.yaml"

    def to_registry(self, repeats: range) -> None:
        with (
            registry_with_base(self._tools.new_folder()) as production,
            relaying(production.host) as relay,
        ):
            ours, theirs = (f"{relay.host}/production/{name}" for name in ("topstitch", "oras"))
            for repository in (ours, theirs):
                self._promote(repository, "--base-from", f"{relay.host}/{NAME}")
            oras = [tool("oras"), "cp", "-r", "--from-plain-http", "--to-plain-http"]
            for image, tag, digest in self._new_patches(repeats):
                self._figures.add(TO_REGISTRY, self._promote(ours))
                self._figures.add(ORAS, timed([*oras, f"{image}:{tag}", f"{theirs}:{tag}"]))
                for repository in (ours, theirs):
                    if run("crane", "digest", f"{repository}:{tag}").strip() != digest:
                        raise SystemExit(f"{repository}:{tag} is not {digest}")

    def to_docker(self, repeats: range) -> None:
        """One daemon is both ends of the pipe, so `docker load` has no layer to unpack."""
        self._promote("docker-daemon:")
        for image, tag, digest in self._new_patches(repeats):
            self._figures.add(TO_DOCKER, self._promote("docker-daemon:"))
            pipe = f"docker save {image}:{tag}@{digest} | docker load"
            self._figures.add(SAVE_AND_LOAD, timed(["bash", "-o", "pipefail", "-c", pipe]))

    def _new_patches(self, repeats: range) -> Iterator[tuple[str, str, str]]:
        """Publish another patch each time, and yield its repository, tag and digest."""
        for _ in repeats:
            recipe = self._tools.recipe([vllm_edit()], self._recipe.parent)
            result = result_of(self._tools.topstitch(recipe, self._cache, "--untested"))
            yield result["image"], result["tags"][0], result["digest"]

    def _promote(self, destination: str, *options: str) -> Sample:
        return timed([*TOPSTITCH, "promote", self._recipe, destination, "--untested", *options])
