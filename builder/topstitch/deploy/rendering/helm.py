"""Helm charts, the values files that go with them, and what those files inherit."""

import os
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from topstitch.deploy.rendering.deployment import HELM, Deployment, absolute, shown
from topstitch.deploy.rendering.manifests import load_documents, load_mapping, mapping, text_of
from topstitch.errors import InputError, Place

KeyPath = tuple[str, ...]

_CHART, _VALUES = "Chart.yaml", "values.yaml"
_OWN_FOLDERS = {"templates", "crds", "charts"}
_DEEPEST_VALUE = 6


@dataclass(frozen=True)
class InheritedValues:
    """The values that a values file inherits from its chart and from earlier values files.

    `fields` holds the scalars of each mapping, by the mapping's key path.
    """

    fields: Mapping[KeyPath, Mapping[str, str]] = field(default_factory=dict)
    app_versions: Mapping[KeyPath, str] = field(default_factory=dict)

    def app_version(self, path: KeyPath) -> str:
        """The `appVersion` of the subchart that the path leads into, or else of the chart."""
        return self.app_versions.get(path[:1], self.app_versions.get((), ""))


def helm_releases(
    files: Iterable[Path], values: Sequence[Path], chart: Path | None
) -> tuple[list[Deployment], dict[Path, InheritedValues]]:
    """Find the Helm releases that `files` belong to, and what each values file inherits.

    A chart gives one release alone, and one with each further values file among `files`. `chart` is
    the chart for values files that lie outside any. `values` apply to every release.
    """
    if chart and not (chart.is_file() or (chart / _CHART).is_file()):
        remedy = "Name a chart's folder or its .tgz. `helm pull` fetches one."
        raise InputError("this is not a local chart", remedy, Place(chart))
    chart = absolute(chart) if chart else None
    layers_of, contents_of = cache(_layers), cache(_contents)
    stacks: dict[tuple[Path, Path | None], None] = {(chart, None): None} if chart else {}
    inherited = {}
    for file in files:
        own = chart_of(file)
        if own and file == own / _VALUES:
            inherited[file] = _inherited(layers_of(own), own_values=False)
        if own and _belongs_to(file, own):
            stacks[_outermost(own), None] = None
        elif (root := own or chart) and file in values:
            stacks[root, None] = None
        elif root and _is_values_file(file, layers_of(root)[()][1]):
            stacks[root, file] = None
            inherited[file] = _inherited(layers_of(root))
    releases = []
    for root, further in stacks:
        for index, file in enumerate(values):
            inherited.setdefault(file, _inherited(layers_of(root), values[:index]))
        releases.append(_release(root, contents_of(root), values, further))
    # A chart that is only named with its values files is not deployed without them.
    if chart and not values and any(root == chart and further for root, further in stacks):
        del releases[0]
    return releases, inherited


def _release(
    chart: Path, contents: Sequence[Path], values: Sequence[Path], further: Path | None
) -> Deployment:
    """The release of a chart with the common `values`, and then any further values file."""
    stack = [*values, *([further] if further else [])]
    # Validating would fetch each remote `$ref` of the chart's schema.
    arguments: list[str | Path] = [chart, "--skip-schema-validation"]
    arguments += [part for file in stack for part in ("--values", file)]
    inputs = tuple(dict.fromkeys([*contents, *stack]))
    return Deployment(HELM, shown(further or chart), inputs, tuple(arguments))


def _belongs_to(file: Path, chart: Path) -> bool:
    """Whether a file below a chart is the chart's own, unlike a further values file."""
    return file in (chart / _CHART, chart / _VALUES) or is_chart_part(file, chart)


def sibling_values(files: Iterable[Path]) -> Iterator[Path]:
    """Yield the values files beside each chart's values.yaml, which may override its pins."""
    for file in files:
        if file.name == _VALUES and file.with_name(_CHART).is_file():
            yield from sorted(file.parent.glob("*values*.y*ml"))


def chart_names(chart: Path) -> set[str]:
    """The names by which another tool can point at a chart: its folder's, and its own."""
    return {chart.name, str(_metadata(chart)[0].get("name", chart.name))}


def chart_of(file: Path) -> Path | None:
    """The folder of the innermost chart that contains the file, if any."""
    return next((folder for folder in file.parents if (folder / _CHART).is_file()), None)


def is_chart_part(file: Path, chart: Path) -> bool:
    """Whether the file lies in the chart's `templates`, `crds` or `charts` folder."""
    return file.relative_to(chart).parts[0] in _OWN_FOLDERS


def _outermost(chart: Path) -> Path:
    """The top-level chart that contains this one, since its values override a subchart's."""
    is_subchart = chart.parent.name == "charts" and (chart.parent.parent / _CHART).is_file()
    return _outermost(chart.parent.parent) if is_subchart else chart


def _is_values_file(file: Path, defaults: Mapping[str, Any]) -> bool:
    """Whether a file looks like Helm values, by its name or a key shared with `defaults`."""
    keys = set(load_mapping(file)) if file.suffix in (".yaml", ".yml", ".json") else set()
    if not keys or {"apiVersion", "kind"} <= keys or "compose" in file.name:
        return False
    return "values" in file.name or not keys.isdisjoint(defaults)


def _contents(chart: Path) -> list[Path]:
    """All files of a chart, outside hidden folders. For a packed chart, the archive itself."""
    found = [chart] if chart.is_file() else []
    for parent, folders, names in os.walk(chart, followlinks=True):
        here = Path(parent).resolve()
        folders[:] = [
            name
            for name in folders
            # A link to a folder above would never end.
            if name[0] != "." and not here.is_relative_to((here / name).resolve())
        ]
        found += filter(os.path.isfile, (Path(parent, name) for name in sorted(names)))
    return found


_Layers = dict[KeyPath, tuple[str, dict[str, Any]]]


def _layers(chart: Path) -> _Layers:
    """The `appVersion` and values of each subchart, by its key, and then the chart's own."""
    about, values = _metadata(chart)
    listed = [mapping(each) for each in about.get("dependencies") or ()]
    layers: _Layers = {}
    for inner_about, inner_values in map(_metadata, sorted(chart.glob("charts/*"))):
        name = inner_about.get("name")
        keys = [each.get("alias") or name for each in listed if each.get("name") == name]
        for key in keys or [name]:
            layers[(str(key),)] = (str(inner_about.get("appVersion", "")), inner_values)
    return layers | {(): (str(about.get("appVersion", "")), values)}


def _metadata(chart: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields of Chart.yaml and values.yaml, from a folder or an archive."""
    texts = {name: text_of(chart / name) for name in (_CHART, _VALUES)}
    if chart.is_file():
        with suppress(tarfile.TarError, OSError, EOFError), tarfile.open(chart) as archive:
            for member in archive:
                name = member.name.partition("/")[2]
                if name in texts and member.isfile() and (stream := archive.extractfile(member)):
                    texts[name] = stream.read().decode("utf-8-sig", "replace")
    about, values = (mapping(next(iter(load_documents(text)), None)) for text in texts.values())
    return about, values


def _inherited(
    layers: _Layers, earlier: Sequence[Path] = (), *, own_values: bool = True
) -> InheritedValues:
    """Merge the values of the subcharts, the chart (if `own_values`) and the `earlier` files."""
    below = [(path, values) for path, (_, values) in layers.items() if path or own_values]
    fields: dict[KeyPath, dict[str, str]] = {}
    for start, values in [*below, *(((), load_mapping(file)) for file in earlier)]:
        for path, key, value in _scalars(values, start):
            fields.setdefault(path, {})[key] = "" if value in ("~", "null") else value
    return InheritedValues(fields, {path: version for path, (version, _) in layers.items()})


def _scalars(values: object, path: KeyPath) -> Iterator[tuple[KeyPath, str, str]]:
    """Yield the mapping's path, the key and the value of each scalar in nested values.

    Lists are skipped: Helm merges mappings but replaces lists, so nothing in one is inherited.
    """
    for key, value in mapping(values).items():
        if isinstance(value, str):
            yield path, key, value
        elif len(path) < _DEEPEST_VALUE:
            yield from _scalars(value, (*path, key))
