"""Images to try: one image with a thin layer of another's files."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial

from topstitch.bisecting.contents import ImageContents
from topstitch.files.changes import Overlay, Write
from topstitch.files.view import FileView, Kind, ancestors
from topstitch.layers.writer import file_time, write_layer
from topstitch.oci.derive import with_layer
from topstitch.oci.image import Image
from topstitch.python_env.removal import remove_bytecode, remove_empty_folders


@dataclass(frozen=True)
class MixedImage:
    """An image for the search to try, which is built when it is first needed."""

    label: str
    build: Callable[[], Image]
    # Says why the image cannot work, if that is known without starting it.
    objection: Callable[[], str | None] = lambda: None

    @cached_property
    def image(self) -> Image:
        return self.build()


def unmixed(contents: ImageContents) -> MixedImage:
    """Wrap an image, unchanged, as an image to try."""
    return MixedImage(contents.name, lambda: contents.image)


def mixed(
    label: str,
    base: ImageContents,
    changed: Overlay,
    objection: Callable[[Overlay], str | None] = lambda _: None,
) -> MixedImage:
    """Return an image to try: the base with the changed files as one more layer."""
    if not changed.changes:
        return unmixed(base)

    def build() -> Image:
        layer = write_layer(changed, file_time(base.image))
        return with_layer(base.image, layer, "topstitch: bisect")

    return MixedImage(label, build, partial(objection, changed))


def with_files_from(onto: FileView, source: FileView, pairs: Iterable[tuple[str, str]]) -> Overlay:
    """Return `onto` with files copied from `source`, or removed where `source` lacks them.

    Each pair is a path in `source` and its path in `onto`.
    """
    changed, emptied = Overlay(onto), set[str]()
    for origin, path in sorted(pairs, key=lambda pair: pair[1]):
        entry = source.entry(origin)
        remove_bytecode(changed, path)
        if entry and entry.kind is not Kind.FOLDER:
            content = partial(_content, source, origin) if entry.kind is Kind.FILE else tuple
            changed.put(path, Write(entry, content))
        elif changed.entry(path):
            changed.remove(path)
            folders = zip(ancestors(origin)[::-1], ancestors(path)[::-1], strict=False)
            emptied.update(here for there, here in folders if not source.entry(there))
    remove_empty_folders(changed, emptied)
    return changed


def _content(files: FileView, path: str) -> list[bytes]:
    return [files.read(path)]


def listed(names: Iterable[str], noun: str) -> str:
    """Join names for a message: a few in full, and many as a count with the first and the last."""
    first, *others = sorted(names)
    if len(others) < 3:
        return ", ".join([first, *others])
    return f"{len(others) + 1} {noun} ({first} to {others[-1]})"
