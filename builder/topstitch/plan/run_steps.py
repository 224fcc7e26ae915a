"""Build a recipe's `run` steps as layers, which are cached until their inputs change."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from topstitch.errors import TopstitchError
from topstitch.files.guard import file_sha256
from topstitch.layers.writer import file_time, write_layer
from topstitch.oci.compression import CHUNK
from topstitch.oci.derive import with_layer
from topstitch.oci.digest import digest_of, hex_of, short, verified
from topstitch.oci.image import Blob, Image, Layer
from topstitch.oci.manifest import OCI_LAYER, Descriptor, to_json
from topstitch.plan.step_files import with_files
from topstitch.progress import Progress
from topstitch.recipe.dockerfile import StepCommand, StepGroup, render_dockerfile
from topstitch.recipe.step_model import RunStep
from topstitch.store.cache import Cache


class _NotBuiltError(TopstitchError):
    """The layer of some `run` steps is not in the cache, and may not be built now."""

    # The steps are not in the cache, and building them is not allowed.


@dataclass(frozen=True)
class BuiltSteps:
    """An image with the layers of its `run` steps, and the steps that changed no file."""

    image: Image
    empty_steps: tuple[RunStep, ...]  # Those that changed no file.


@dataclass(frozen=True)
class StepBuilder:
    """Adds the layers of `run` steps to an image. Without `may_build`, it uses only the cache."""

    steps: Sequence[RunStep]
    may_build: bool
    cache: Cache
    progress: Progress

    def on(self, image: Image) -> BuiltSteps | None:
        """The image after the steps, or None if they are not cached and may not be built."""
        commands, files = with_files(self.steps)
        inputs: list[object] = [image.config.digest, [each.script for each in commands]]
        start = image
        if files.changes:
            layer = write_layer(files, file_time(image))
            start = with_layer(image, layer, "topstitch: files of run steps")
            inputs.append(layer.diff_id)

        def make(file: Path) -> None:
            """Build the steps' layer into the cache's file, or raise if building is not allowed."""
            if not self.may_build:
                raise _NotBuiltError("the `run` steps have not been built here")
            _build(start, commands, file, self.progress)

        try:
            file = self.cache.file("run-steps", hex_of(digest_of(to_json(inputs))), make)
        except _NotBuiltError as error:
            what = "those after the patches are left out"
            what = what if self.steps[0].after else "the patches are judged without them"
            self.progress.warn(f"{error}, so {what}")
            return None
        return self._with_layers(image, file)

    def _with_layers(self, image: Image, file: Path) -> BuiltSteps:
        """Add the layers in a cache file, as `_build` wrote it, to the image."""
        # One file, so that the cache keeps or drops it whole: a line of JSON, then the blobs.
        with file.open("rb") as stream:
            header, start = json.loads(stream.readline()), stream.tell()
        if self.may_build:
            self.progress.warn(
                "the layers of `run` steps are not reproducible; a rebuild can change them"
            )
        for fields in header["layers"]:
            descriptor = Descriptor.from_json(fields)
            blob = Blob(descriptor, partial(_read, file, start, descriptor))
            image = with_layer(image, Layer(blob, fields["diff_id"]), "topstitch: run")
            start += descriptor.size
        return BuiltSteps(image, tuple(self.steps[number] for number in header["idle"]))


def _build(image: Image, commands: Sequence[StepCommand], file: Path, progress: Progress) -> None:
    """Run the steps with Docker, and write their layers to one cache file."""
    from topstitch.engine.building import build_image, extract_layers, new_layers
    from topstitch.engine.client import Engine
    from topstitch.engine.loading import load
    from topstitch.engine.step_changes import changes_a_file

    engine = Engine()
    image_ids, diff_ids, made = [load(engine, image, progress)], list[str](), []
    # One at a time, since Docker does not say which step made which layer.
    for command in commands:
        dockerfile = render_dockerfile(image_ids[-1], image.config, StepGroup([command]))
        image_ids.append(build_image(engine, dockerfile, progress))
        made.append(new_layers(engine, image_ids[-1], len(image.layers) + len(diff_ids)))
        diff_ids += made[-1]
    with tempfile.TemporaryDirectory(prefix="topstitch-") as scratch, file.open("wb") as out:
        if diff_ids:
            extract_layers(engine, image_ids[-1], diff_ids, Path(scratch), progress)
        blobs = {diff_id: Path(scratch, hex_of(diff_id)) for diff_id in diff_ids}
        idle = [
            number
            for number, (command, below) in enumerate(zip(commands, image_ids, strict=False))
            if not any(
                changes_a_file(engine, below, blobs[each], command.folder) for each in made[number]
            )
        ]
        layers = [{**_describe(blobs[each]).to_json(), "diff_id": each} for each in diff_ids]
        out.write(to_json({"layers": layers, "idle": idle}) + b"\n")
        for diff_id in diff_ids:
            with blobs[diff_id].open("rb") as content:
                shutil.copyfileobj(content, out)


def _describe(blob: Path) -> Descriptor:
    """Hash a layer's file, and return its descriptor."""
    return Descriptor(OCI_LAYER, f"sha256:{file_sha256(blob)}", blob.stat().st_size)


def _read(file: Path, start: int, descriptor: Descriptor) -> Iterator[bytes]:
    """Stream one layer's blob from its offset in the cache file, and verify its digest."""
    with file.open("rb") as stream:
        stream.seek(start)
        size = descriptor.size
        chunks = (stream.read(min(CHUNK, size - done)) for done in range(0, size, CHUNK))
        yield from verified(
            chunks, descriptor.digest, f"layer {short(descriptor.digest)} in {file}"
        )
