"""Places that set a pinned Helm value from outside the rendered files, as Argo CD can.

No tool's format is parsed. An override is the value's path, dotted or nested, and it belongs to
the chart that the smallest block around it names.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from topstitch.deploy.pinning.documents import DeploymentFile
from topstitch.deploy.pinning.nesting import ConfigKey, enclosing_blocks, key_paths
from topstitch.deploy.pinning.pins import OR_LEAVE_IT, FileEdit, UseEdit
from topstitch.deploy.pinning.prose import without_prose
from topstitch.deploy.pinning.search import FoundFiles
from topstitch.deploy.pinning.verification import VerifiedEdits
from topstitch.deploy.rendering.deployment import HELM, Deployment, absolute, shown
from topstitch.deploy.rendering.helm import KeyPath, chart_names, chart_of, is_chart_part
from topstitch.errors import Place, Problem

# The keys under which tools hold a chart's values: `values`, `valuesObject`, `values.yaml`, …
_VALUES_KEY = re.compile(r"values|^set$", re.IGNORECASE)
_VALUE = r"""["']?[ \t]*[:=][ \t]*["']?((?:\{\{.*?\}\}|[^\s"',}])+)"""
_CHART_FIELD = re.compile(rf"(?<![\w./])(?:\w*_)?chart(?:_?(?:name|path|ref))?{_VALUE}", re.I)
_PATH_FIELD = re.compile(rf"(?<![\w.])path{_VALUE}")
_NAME_FIELD = re.compile(rf"(?<![\w.])name{_VALUE}")
_NAMES_CHART_BY_NAME = re.compile(r"""\bchartRef:|\brepo: *["']?(?:https?|oci)://""")
_HELM_COMMAND = re.compile(r"\bhelm +(?:\S+ +){0,6}?(?:install|upgrade|template) ([^;&|\n]*)")
_HELM_FLAG = re.compile(
    r"(?:-[fn]|--(?:set\S*|values|namespace|version|kube\S+))[= ] *\S+|(?<!\S)-\S*"
)
# `image.tag`, or `.image.tag =` as yq assigns it. A template's `.Values.image.tag` only reads.
_NAME = r"[A-Za-z_][\w-]*+(?:\\?\[\d+\\?\])*+"
_DOTTED = re.compile(
    rf"(?<![\w./$-])(?:({_NAME}(?:\.{_NAME})++)(?!/)|\.({_NAME}(?:\.{_NAME})*+)(?= *\|?=[^=]))"
)
# A path of one key has no dot to tell it from any other word.
_SINGLE_KEY = re.compile(
    r"""--set\S*[ =]+(?:\S*,)?["']?(\w+)=|\bname["']? *[:=] *["']?(\w+)(?![\w./-])"""
)
_LONGEST_LINES = 2000
_ARCHIVE_END = re.compile(r"-v?\d[\w.+-]*\.tgz$")


@dataclass(frozen=True)
class _PinnedValue:
    """An image in a chart's values that this run pins."""

    document: DeploymentFile
    offset: int
    path: KeyPath  # Of the image within the chart's values, without list indexes.
    fields: tuple[str, ...]  # First its name. Empty if the image is one value.
    digest: str
    chart: Path | None

    @property
    def name_key(self) -> str:
        """The key that holds the image's name in the chart's values."""
        return self.fields[0] if self.fields else self.path[-1]

    @property
    def paths(self) -> list[KeyPath]:
        """The key paths at which a setting would override this image."""
        return [(*self.path, field) for field in self.fields] or [self.path]


@dataclass(frozen=True)
class _Setting:
    """A key path that some file may set, and its offset there."""

    path: KeyPath
    offset: int
    siblings: Collection[str] = ()  # The keys of its mapping, if it is written nested.


def value_overrides(found: FoundFiles, verified: VerifiedEdits) -> list[Problem]:
    """Report each override of a pinned Helm value that was neither pinned nor rendered."""
    values = [
        value
        for edit in verified.edits
        for each in edit.edits
        for value in _pinned_values(edit, each, found.deployments)
    ]
    rendered = {real for each in verified.workloads for real in _values_files(each)}
    by_path: dict[KeyPath, dict[Path, _PinnedValue]] = {}
    offsets: dict[Path, list[int]] = {}
    for value in values:
        offsets.setdefault(value.document.real, []).append(value.offset)
        for path in value.paths:
            by_path.setdefault(path, {}).setdefault(value.chart or value.document.real, value)
    problems: dict[Place | None, Problem] = {}
    for document in found.deploying({path[-1] for path in by_path}) if values else ():
        if document.real not in rendered:
            for problem in _overrides_in(document, by_path, offsets.get(document.real, [])):
                problems.setdefault(problem.place, problem)
    return list(problems.values())


def _values_files(deployment: Deployment) -> Iterator[Path]:
    """Yield the values files of a Helm release: those passed to it, and the charts' own."""
    if deployment.tool == HELM:
        yield from (each.resolve() for each in deployment.arguments if isinstance(each, Path))
        yield from (real for real in deployment.real_inputs if real.name == "values.yaml")


def _pinned_values(
    edit: FileEdit, pinned: UseEdit, deployments: Iterable[Deployment]
) -> Iterator[_PinnedValue]:
    """Yield a pinned reference as a Helm value, once for each chart that reads its file.

    Yields nothing if the reference is not a Helm value.
    """
    use, document = pinned.use, edit.document
    path = tuple(key for key in use.path if key != "[]")
    is_inline = document.inherited is None and _within_values(path) != path
    path = _within_values(path) if is_inline else path
    if not (use.fields or (path and (document.inherited or is_inline))):
        return
    value = _PinnedValue(document, use.offset, path, use.fields, str(pinned.new.digest), None)
    releases = (d for d in deployments if d.tool == HELM and document.real in d.real_inputs)
    charts = {Path(each.arguments[0]) for each in releases} if document.inherited else set()
    own = chart_of(absolute(document.file))
    for chart in charts:
        # A parent chart sets a subchart's values under that one's name.
        prefix = (own.name,) if own and chart in own.parents else ()
        yield replace(value, path=(*prefix, *path), chart=chart)
    if not charts:
        yield value


def _overrides_in(
    document: DeploymentFile,
    values: Mapping[KeyPath, Mapping[Path, _PinnedValue]],
    pinned_offsets: Sequence[int],
) -> Iterator[Problem]:
    """Find the settings in a file that would override a pinned value of a chart."""
    code = without_prose(document.text_with_line_feeds)
    pinned_lines = set(map(document.line_at, pinned_offsets))
    for setting in (*_dotted_settings(code), *_nested_settings(document, code, pinned_lines)):
        line = document.line_at(setting.offset)
        for value in values.get(setting.path, {}).values():
            is_left = document.is_marked(setting.offset) or _holds(
                code, setting.offset, value.digest
            )
            if not is_left and _belongs_to(value, document, code, setting):
                yield _problem(value, setting.path, Place(document.file, line))


def _dotted_settings(code: str) -> Iterator[_Setting]:
    """Yield the settings written as a path, such as `--set image.tag=…`."""
    for found in (*_DOTTED.finditer(code), *_SINGLE_KEY.finditer(code)):
        dotted = re.sub(r"\\?\[\d+\\?\]", "", found[1] or found[2])
        yield _Setting(tuple(dotted.split(".")), found.start())


def _nested_settings(
    document: DeploymentFile, code: str, pinned_lines: Collection[int]
) -> Iterator[_Setting]:
    """Yield the settings written as nested keys, except in mappings that hold a pin."""
    mappings: dict[tuple[ConfigKey, ...], list[ConfigKey]] = {}
    for path in key_paths(code):
        mappings.setdefault(path[:-1], []).append(path[-1])
    for parents, keys in mappings.items():
        if not any(document.line_at(key.offset) in pinned_lines for key in keys):
            path_to, names = _within_values([key.name for key in parents]), {k.name for k in keys}
            yield from (_Setting((*path_to, key.name), key.offset, names) for key in keys)


def _within_values(path: Sequence[str]) -> KeyPath:
    """What follows the last key that holds a chart's values, or else the whole path."""
    starts = [number + 1 for number, key in enumerate(path) if _VALUES_KEY.search(key)]
    return tuple(path[max(starts, default=0) :])


def _holds(code: str, offset: int, digest: str) -> bool:
    """Whether the setting at `offset` has the digest on its line, or in `value` on the next."""
    line, following = [*code[offset : offset + _LONGEST_LINES].split("\n", 2), ""][:2]
    return digest in line or (digest in following and following.lstrip().startswith("value"))


def _belongs_to(
    value: _PinnedValue, document: DeploymentFile, code: str, setting: _Setting
) -> bool:
    """Whether a setting is for the chart of this value."""
    file = absolute(document.file)
    inside = chart_of(file)
    is_template = inside is not None and is_chart_part(file, inside)
    if is_template and inside == value.chart:
        return False
    for start, end in enclosing_blocks(code, setting.offset):
        if named := _charts_named(code[start:end]):
            if value.chart:
                return _may_be(named, chart_names(value.chart), by_variable=not is_template)
            is_around = document.real == value.document.real and start <= value.offset < end
            return is_around or value.document.file.name in code[start:end]
    # Where no chart is named, a setting with a name of its own is another image.
    if value.name_key in setting.siblings:
        return False
    if inside or not (value.fields and value.path):
        return inside is not None and inside == value.chart
    is_configuration = file.suffix in (".yaml", ".yml", ".json")
    if not (is_configuration or "helm" in code.lower() or value.document.file.name in code):
        return False
    return value.chart is not None or file.parent == value.document.real.parent


def _charts_named(block: str) -> list[str]:
    """The words that may name a chart in a block of text. Empty if it names none."""
    if commands := _HELM_COMMAND.findall(re.sub(r"\\\r?\n", " ", block)):
        words = _HELM_FLAG.sub(" ", " ".join(commands)).replace('"', "").replace("'", "").split()
        return [word for word in words if "/" in word] or words[1:] or words
    named: list[str] = _CHART_FIELD.findall(block)
    if not named and "repoURL" in block:
        named = [path for path in _PATH_FIELD.findall(block) if not path.startswith("/")]
    if not named and _NAMES_CHART_BY_NAME.search(block):
        named = _NAME_FIELD.findall(block)
    return named


def _may_be(named: Iterable[str], names: Collection[str], *, by_variable: bool) -> bool:
    """Whether one of the words is one of a chart's names or, if that counts, a variable."""
    ends = [_ARCHIVE_END.sub("", each.rstrip("/").rpartition("/")[2]) for each in named]
    is_open = by_variable and any(re.search(r"^\.+$|[${]", end) for end in ends)
    return is_open or any(end.partition(":")[0] in names for end in ends)


def _problem(value: _PinnedValue, path: KeyPath, place: Place) -> Problem:
    """Make the problem for a place that overrides a pinned value."""
    pinned_at = Place(value.document.file, value.document.line_at(value.offset))
    chart = f"--chart {shown(value.chart)}" if value.chart else "--chart"
    return Problem(
        f"this overrides `{'.'.join(path)}`, which is pinned in {pinned_at}",
        f"Remove the override, or move it into a values file and pin that with {chart}, "
        f"{OR_LEAVE_IT}",
        place,
    )
