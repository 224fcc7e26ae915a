"""`topstitch import`: write recipes from an existing image or from Compose files."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from topstitch.arguments import StrPath, as_paths, as_strings
from topstitch.bases.reader import BaseReader
from topstitch.errors import InputError, Place, os_errors_as_outside
from topstitch.importing.compose.fleet import Fleet
from topstitch.importing.compose.projects import (
    ComposeProgram,
    chosen_service,
    project_of,
    projects_below,
)
from topstitch.importing.compose.service import ComposeService
from topstitch.importing.compose.service_target import service_image, service_importer
from topstitch.importing.importer import write_recipes
from topstitch.importing.recipe_text import plain_name, require_free
from topstitch.importing.results import ImportResult
from topstitch.importing.target import ImportTarget, image_target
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
    include: str | Sequence[str] = (),
    progress: Progress = SILENT,
) -> ImportResult:
    """Write a recipe, by default recipes/NAME.yaml, that turns `base` into `image`.

    Each step that made the image becomes a patch. Secrets are held back and noise is left out,
    but for the paths and settings in `include`.
    """
    wanted, named = parse_argument(image), parse_argument(base)
    file = _recipe_file(output, wanted.name)
    reader = BaseReader(Cache.default(), progress)
    target = image_target(wanted, named, platform, as_strings(include), reader, progress)
    return write_recipes({file: target}, file, target.source, reader, progress)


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
    include: str | Sequence[str] = (),
    progress: Progress = SILENT,
) -> ImportResult:
    """Write a recipe from a service, with its mounted code and start-up scripts as patches.

    `image` stands in for the service's. With `base`, what the image adds to that is imported too.
    One folder in place of `files` gives a recipe for each different set of patches below it, in the
    folder `output`; `base` then keeps the services on that image.
    """
    paths, variables = list(as_paths(files)), Path(env_file) if env_file else None
    if not paths:
        raise InputError("no Compose file is named", "Name one.")
    reader = BaseReader(Cache.default(), progress)

    def image_of(found: ComposeService, base: str | None = None) -> ImportTarget:
        """Return the import target for a service's image, on the base that was named for it."""
        wanted = parse_argument(image) if image else service_image(found)
        named = parse_argument(base) if base else wanted
        chosen = platform or found.keys.get("platform")
        return image_target(wanted, named, chosen, as_strings(include), reader, progress)

    if len(paths) == 1 and paths[0].is_dir():
        folder = _recipes_folder(output, image)
        fleet = _fleet(paths[0], variables, service, base, progress)
        with service_importer(folder, progress) as importer:
            targets = fleet.targets(lambda each: importer.target(image_of(each), each), folder)
            source = f"the Compose files in {paths[0]}"
            return write_recipes(targets, folder, source, reader, progress, fleet.omissions)
    project = project_of(paths, variables)
    found = chosen_service(ComposeProgram().services(project), service)
    file = _recipe_file(output, found.name)
    with service_importer(file.parent, progress) as importer:
        target = importer.target(image_of(found, base), found)
        return write_recipes({file: target}, file, target.source, reader, progress)


def _fleet(
    folder: Path, env_file: Path | None, service: str | None, base: str | None, progress: Progress
) -> Fleet:
    """Read the matching services of all Compose projects below a folder. Raise if none match."""
    fleet, projects = Fleet(), projects_below(folder, env_file)
    progress.step(f"Asking Compose to read {len(projects)} projects")
    fleet.read(projects, parse_argument(base) if base else None, service)
    if not fleet.services:
        wanted = " and ".join([*[f"is {service}"] * bool(service), *[f"runs {base}"] * bool(base)])
        error = InputError(f"no service {wanted}", "Check --base and --service.", Place(folder))
        raise InputError.of([p for each in fleet.errors for p in each.problems] or error.problems)
    return fleet


def _recipe_file(output: StrPath | None, name: str) -> Path:
    """Choose the file for the new recipe. Raise if it is not YAML, or is taken."""
    file = Path(output or f"recipes/{plain_name(name)}.yaml")
    if file.suffix not in (".yaml", ".yml"):
        raise InputError(f"{file} cannot name a recipe", "Name a file that ends in .yaml.")
    require_free(file)
    return file


def _recipes_folder(output: StrPath | None, image: str | None) -> Path:
    """Choose the folder for the new recipes. Raise if the arguments suit only one recipe."""
    folder = Path(output or "recipes")
    if image:
        raise InputError("a folder's services name their own images", "Leave out IMAGE.")
    if folder.suffix in (".yaml", ".yml") or folder.is_file():
        raise InputError("a folder gives several recipes", "Name a folder with --output.")
    return folder
