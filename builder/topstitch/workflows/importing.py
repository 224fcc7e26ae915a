"""`topstitch import`."""

from collections.abc import Iterable
from pathlib import Path

from topstitch.arguments import StrPath, as_paths
from topstitch.bases.reader import BaseReader
from topstitch.errors import InputError, os_errors_as_outside
from topstitch.importing.compose_service import read_service
from topstitch.importing.compose_target import service_image, with_service
from topstitch.importing.importer import ImportResult, import_target, require_free
from topstitch.importing.recipe_text import plain_name
from topstitch.importing.target import image_target
from topstitch.oci.reference import parse_argument
from topstitch.progress import SILENT, Progress
from topstitch.store.cache import Cache


@os_errors_as_outside()
def import_image(
    image: str,
    *,
    base: str,
    output: StrPath | None = None,
    platform: str | None = None,
    progress: Progress = SILENT,
) -> ImportResult:
    """Write a recipe, by default recipes/NAME.yaml, that turns `base` into `image`."""
    wanted, named = parse_argument(image), parse_argument(base)
    file = _recipe_file(output, wanted.name)
    reader = BaseReader(Cache.default(), progress)
    target = image_target(wanted, named, platform, reader, progress)
    return import_target(target, file, reader, progress)


@os_errors_as_outside()
def import_compose(
    files: StrPath | Iterable[StrPath],
    *,
    service: str | None = None,
    image: str | None = None,
    base: str | None = None,
    env_file: StrPath | None = None,
    output: StrPath | None = None,
    platform: str | None = None,
    progress: Progress = SILENT,
) -> ImportResult:
    """Write a recipe from a service: mounts over code become patches, and its launch a profile.

    `image` stands in for the service's. With `base`, what the image adds to that is imported too.
    """
    paths = list(as_paths(files))
    if not paths:
        raise InputError("no Compose file is named", "Name one.")
    found = read_service(paths, service, Path(env_file) if env_file else None)
    wanted = parse_argument(image) if image else service_image(found)
    named = parse_argument(base) if base else wanted
    file = _recipe_file(output, found.name)
    reader = BaseReader(Cache.default(), progress)
    platform = platform or str(found.keys.get("platform") or "") or None
    target = with_service(image_target(wanted, named, platform, reader, progress), found, file)
    return import_target(target, file, reader, progress)


def _recipe_file(output: StrPath | None, name: str) -> Path:
    file = Path(output or f"recipes/{plain_name(name)}.yaml")
    if file.suffix not in (".yaml", ".yml"):
        raise InputError(f"{file} cannot name a recipe", "Name a file that ends in .yaml.")
    require_free(file)
    return file
