"""`topstitch demo`: patch, test, publish and pin a small example image."""

from dataclasses import dataclass
from pathlib import Path

from topstitch.arguments import StrPath
from topstitch.demo_kit import scaffold
from topstitch.engine.client import Engine, NoDockerError
from topstitch.errors import InputError, Place, os_errors_as_outside
from topstitch.progress import SILENT, Progress
from topstitch.publishing.pushing import move_tags, push_content
from topstitch.results.build import Result
from topstitch.store.layout import Layout
from topstitch.workflows.diff import ImageDifference, diff
from topstitch.workflows.pin import pin
from topstitch.workflows.publish import publish


@dataclass(frozen=True)
class Demo:
    """The result of `demo`."""

    folder: Path
    difference: ImageDifference
    result: Result
    compose_text: str | None  # After pinning; None if nothing was published.
    stopped: Result | None = None  # The result of a patch that applies but would not work.


@os_errors_as_outside()
def demo(folder: StrPath = "topstitch-demo", *, progress: Progress = SILENT) -> Demo:
    """Patch, test, publish and pin a small generated base. Leave the project in `folder`."""
    root = Path(folder)
    recipe, compose = root / scaffold.RECIPE, root / scaffold.COMPOSE_FILE
    if root.exists() and not recipe.exists() and (not root.is_dir() or any(root.iterdir())):
        raise InputError("it holds something else", "Name a new or empty folder.", Place(root))
    scaffold.write_project(root)
    vendor = Layout(root / scaffold.BASE_LAYOUT, progress)
    if vendor.digest_of(scaffold.BASE_TAG) is None:
        progress.step("Making a vendor's image, with a bug, from this machine's Python")
        image = scaffold.vendor_image()
        push_content(image, vendor)
        move_tags(image, [scaffold.BASE_TAG], vendor)
    difference = diff(recipe, progress=progress)[0]
    untested = not _has_docker()
    result = publish(recipe, untested=untested, runner="docker", progress=progress)[0]
    stopped = publish(root / scaffold.BROKEN_RECIPE, untested=untested, runner="docker")[0]
    if not result.published:
        return Demo(root, difference, result, None, stopped)
    # Offline, since the name exists only in Docker and there is no registry to ask.
    pin(
        recipe,
        compose,
        repository=scaffold.DOCKER_NAME,
        untested=untested,
        offline=True,
        progress=progress,
    )
    return Demo(root, difference, result, compose.read_text(), stopped)


def _has_docker() -> bool:
    try:
        Engine()
    except NoDockerError:
        return False
    return True
