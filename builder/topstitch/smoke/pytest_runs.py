"""Run upstream's tests in an image, with pytest in a layer that is never published."""

import hashlib
import json
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from email import message_from_bytes
from functools import partial
from importlib.resources import files as package_files
from pathlib import Path
from uuid import uuid4

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from topstitch.container import FILES_FOLDER, CannotRunError, ContainerSpec
from topstitch.errors import InputError, OutsideError
from topstitch.files.changes import Overlay
from topstitch.layers.view import LayeredView
from topstitch.layers.writer import file_time, write_layer
from topstitch.oci.derive import ConfigChanges, with_config, with_layer
from topstitch.oci.image import Image
from topstitch.python_env.download import save_wheel
from topstitch.python_env.requirements import applies
from topstitch.python_env.wheel_target import WheelTarget
from topstitch.recipe.recipe import Recipe
from topstitch.smoke.pytest_probe import REPORT
from topstitch.smoke.staging import StagedImage, stage
from topstitch.store.cache import Cache

_LAYER = "/.topstitch-tests"
_LABEL = "topstitch.tests"
_PYTEST = "pytest>=8,<10"
_ASK_FOR_TARGET = (
    "import os, platform; print('target', platform.python_version(), platform.machine(), "
    "os.confstr('CS_GNU_LIBC_VERSION') if platform.libc_ver()[0] == 'glibc' else 'musl')"
)


@contextmanager
def pytest_stager(
    staged: StagedImage, recipe: Recipe, tests: Mapping[str, bytes], tools: Sequence[str]
) -> Iterator[Callable[[Image], StagedImage]]:
    """Provide a function that stages an image with a layer of the tests, pytest and the tools.

    The image must have the same Python as `staged`. The runner loses these images afterwards.
    """
    contents = {f"files/{path}": data for path, data in tests.items()}
    contents["probe.py"] = (package_files("topstitch.smoke") / "pytest_probe.py").read_bytes()
    for wheel in _wheels([*tools, _PYTEST], _target(staged), recipe.file.parent):
        with zipfile.ZipFile(wheel) as archive:
            names = (name for name in archive.namelist() if not name.endswith("/"))
            contents |= {f"tools/{name}": archive.read(name) for name in names}
    layer = Overlay(LayeredView([]))
    for path, data in contents.items():
        if ".." not in path.split("/"):
            layer.write(f"{_LAYER}/{path}", data)
    written = write_layer(layer, file_time(staged.image))
    key = uuid4().hex  # Runs side by side must not remove each other's images.

    def with_pytest(image: Image) -> StagedImage:
        """Stage an image with the layer and the label."""
        labelled = with_config(image, ConfigChanges(labels={_LABEL: key}))
        return stage(staged.runner, with_layer(labelled, written, "topstitch: tests"), recipe)

    try:
        yield with_pytest
    finally:
        with suppress(OutsideError):  # An image that stays must not cost the tests' result.
            staged.runner.remove_staged(f"{_LABEL}={key}", ())


def pytest_spec(staged: StagedImage, names: Sequence[str]) -> ContainerSpec:
    """A container with no network that runs these tests, in an image from `pytest_stager`."""
    arguments = [_LAYER, f"{FILES_FOLDER}/work", f"{FILES_FOLDER}/tests.json"]
    return replace(
        staged.spec,
        entrypoint=[staged.python, f"{_LAYER}/probe.py", *arguments],
        files={"tests.json": json.dumps(list(names)).encode()},
        scratch=["work"],
        network=False,
    )


def pytest_outcomes(log: str) -> dict[str, tuple[str, str]] | None:
    """Each test's outcome and reason. None if the run did not get to its end."""
    _, found, report = log.rpartition(REPORT)
    outcomes = json.loads(report.partition("\n")[0]) if found else None
    return outcomes and {name: (outcome, why) for name, (outcome, why) in outcomes.items()}


def _target(staged: StagedImage) -> WheelTarget:
    """Ask the image's own Python, in a container, which wheels fit it."""
    spec = replace(staged.spec, entrypoint=[staged.python, "-c", _ASK_FOR_TARGET], network=False)
    with staged.runner.create(spec) as container:
        container.start()
        container.wait(120)
        log = container.output()
    match log.rpartition("target ")[2].split():
        case [version, machine, *library] if library and "target " in log:
            glibc = int(library[1].split(".")[1]) if library[0] == "glibc" else None
            return WheelTarget(version, "cp" + "".join(version.split(".")[:2]), machine, glibc)
    raise CannotRunError(f"the image's Python does not start, so pytest cannot run: {log[-300:]}")


def _wheels(wanted: Sequence[str], target: WheelTarget, settings_from: Path) -> Iterator[Path]:
    """Fetch a wheel for each requirement and its dependencies. A name's first requirement wins."""
    pending, seen = list(map(_requirement, wanted)), set()
    for requirement in pending:
        if (name := canonicalize_name(requirement.name)) not in seen:
            seen.add(name)
            wheel = _cached_wheel(f"{name}{requirement.specifier}", target, settings_from)
            with zipfile.ZipFile(wheel) as archive:
                path = min((it for it in archive.namelist() if it.endswith("/METADATA")), key=len)
                needs = message_from_bytes(archive.read(path)).get_all("Requires-Dist", [])
            further = map(_requirement, needs)
            pending += [it for it in further if applies(it, target.markers, requirement.extras)]
            yield wheel


def _cached_wheel(requirement: str, target: WheelTarget, settings_from: Path) -> Path:
    """Return the cached wheel of a test tool for this target, downloading it if needed."""
    download = partial(save_wheel, requirement, target, settings_from)
    key = hashlib.sha256(f"{requirement} for {target}".encode()).hexdigest()
    return Cache.default().file("wheels", f"{key}.whl", download)


def _requirement(text: str) -> Requirement:
    """Parse a test tool's requirement. Raise if it is invalid or has a URL."""
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if requirement is None or requirement.url:
        raise InputError(f"{text!r} names no test tool", "Write it like pytest-mock or trio==0.30.")
    return requirement
