"""Places that set a pinned Helm value from outside the rendered files, as Argo CD can.

No tool's format is parsed. An override is the value's path, dotted or nested, and it belongs to
the chart that the smallest block around it names.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from topstitch.deploy.pinning.documents import DeploymentFile
from topstitch.deploy.pinning.nesting import enclosing_blocks, key_paths
from topstitch.deploy.pinning.pins import OR_LEAVE_IT, FileEdit, UseEdit
from topstitch.deploy.pinning.prose import without_prose
from topstitch.deploy.pinning.search import FoundFiles
from topstitch.deploy.pinning.verification import Verified
from topstitch.deploy.rendering.deployment import HELM, Deployment, absolute, shown
from topstitch.deploy.rendering.helm import KeyPath, chart_names, chart_of, is_chart_part
from topstitch.errors import Place, Problem

# The keys under which tools hold a chart's values: `values`, `valuesObject`, `values.yaml`, …
_VALUES_KEY = re.compile(r"values|^set", re.IGNORECASE)
_VALUE = r"""["']?[ \t]*[:=][ \t]*["']?((?:\{\{.*?\}\}|[^\s"',}])+)"""
_CHART_FIELD = re.compile(rf"(?<![\w.])(?:\w*_)?chart(?:_?(?:name|path|ref))?{_VALUE}", re.I)
_PATH_FIELD = re.compile(rf"(?<![\w.])path{_VALUE}")
_NAME_FIELD = re.compile(rf"(?<![\w.])name{_VALUE}")
_NAMES_CHART_BY_NAME = re.compile(r"""\bchartRef:|\brepo: *["']?(?:https?|oci)://""")
_HELM_COMMAND = re.compile(r"\bhelm +(?:\S+ +){0,6}?(?:install|upgrade|template) ([^;&|\n]*)")
_HELM_FLAG = re.compile(
    r"(?:-[fn]|--(?:set\S*|values|namespace|version|kube\S+))[= ] *\S+|(?<!\S)-\S*"
)
_ARCHIVE_END = re.compile(r"-v?\d[\w.+-]*\.tgz$")


@dataclass(frozen=True)
class _PinnedValue:
    document: DeploymentFile
    offset: int
    path: KeyPath  # Of the image within the chart's values, without list indexes.
    fields: tuple[str, ...]  # First its name. Empty if the image is one value.
    digest: str
    chart: Path | None

    @property
    def paths(self) -> list[KeyPath]:
        return [(*self.path, field) for field in self.fields] or [self.path]


def value_overrides(found: FoundFiles, verified: Verified) -> list[Problem]:
    """A problem for each override that was neither pinned nor rendered."""
    values = [
        value
        for edit in verified.edits
        for each in edit.edits
        for value in _pinned_values(edit, each, found.deployments)
    ]
    rendered = {real for each in verified.workloads for real in _values_files(each)}
    words = {path[-1] for value in values for path in value.paths}
    problems: dict[Place, Problem] = {}
    for document in (*found.documents, *found.read_others(words, tests=False)) if values else ():
        if document.real not in rendered and any(word in document.text for word in words):
            for problem in _overrides_in(document, values):
                problems.setdefault(problem.place or Place(document.file), problem)
    return list(problems.values())


def _values_files(deployment: Deployment) -> Iterator[Path]:
    if deployment.tool == HELM:
        yield from (each.resolve() for each in deployment.arguments if isinstance(each, Path))
        yield from (real for real in deployment.real_inputs if real.name == "values.yaml")


def _pinned_values(
    edit: FileEdit, pinned: UseEdit, deployments: Iterable[Deployment]
) -> Iterator[_PinnedValue]:
    """The value that a use is in each chart that reads its file, if it is a chart's value."""
    use, document = pinned.use, edit.document
    path = tuple(key for key in use.path if key != "[]")
    inline = [number for number, key in enumerate(path) if _VALUES_KEY.search(key)]
    if document.inherited is None and inline:
        path = path[inline[-1] + 1 :]
    if not (use.fields or (path and (document.inherited or inline))):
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


def _overrides_in(document: DeploymentFile, values: Sequence[_PinnedValue]) -> Iterator[Problem]:
    code = without_prose(document.lined)
    keys = list(key_paths(code))
    own = [value.offset for value in values if value.document.real == document.real]
    # The mappings that hold a pin are no overrides, whichever of their fields comes first.
    key_lines = {document.line_at(offset) for offset in own}
    pinned = {path[:-1] for path in keys if document.line_at(path[-1].offset) in key_lines}
    for value in values:
        hits = [(offset, path, False) for path in value.paths for offset in _dotted(code, path)]
        names = {path[:-1] for path in keys if value.fields[:1] == (path[-1].name,)}
        for keyed in (path for path in keys if path[:-1] not in pinned):
            for path in value.paths:
                if _is_nested([key.name for key in keyed], path):
                    is_whole = not value.fields or keyed[:-1] in names
                    hits.append((keyed[-1].offset, path, is_whole))
        for offset, path, is_whole in hits:
            is_left = document.is_marked(offset) or _holds(code, offset, value.digest)
            if not is_left and _belongs_to(value, document, code, offset, is_whole):
                yield _problem(value, path, Place(document.file, document.line_at(offset)))


def _dotted(code: str, path: KeyPath) -> list[int]:
    """The offsets of `image.tag` and its like. A template's `.Values.image.tag` only reads."""
    dotted = r"(?:\\?\[\d+\\?\])*\.".join(map(re.escape, path))
    pattern = rf"(?<![\w./$-])\.?{dotted}(?![\w./-])"
    if not path[1:]:
        pattern = (
            rf"""(?:--set\S*[ =]+(?:\S*,)?["']?{dotted}=|\bname["']? *[:=] *["']?{dotted}\b)"""
        )
    return [found.start() for found in re.finditer(pattern, code)]


def _is_nested(keys: Sequence[str], path: KeyPath) -> bool:
    outer, inner = keys[: -len(path)], tuple(keys[-len(path) :])
    return inner == path and (not outer or _VALUES_KEY.search(outer[-1]) is not None)


def _holds(code: str, offset: int, digest: str) -> bool:
    """Whether the value was pinned by hand: on its key's line, or under `value` on the next."""
    line, following = [*code[offset:].split("\n", 2), ""][:2]
    return digest in line or (digest in following and following.lstrip().startswith("value"))


def _belongs_to(
    value: _PinnedValue, document: DeploymentFile, code: str, offset: int, is_whole: bool
) -> bool:
    """Whether an override is for the chart of this value.

    Where no chart is named, one that `is_whole`, with a name of its own, is another image.
    """
    file = absolute(document.file)
    inside = chart_of(file)
    for start, end in enclosing_blocks(code, offset):
        if named := _charts_named(code[start:end]):
            if value.chart:
                return _may_be(named, chart_names(value.chart))
            is_around = document.real == value.document.real and start <= value.offset < end
            return is_around or value.document.file.name in code[start:end]
    if inside:
        is_ours = value.chart is not None and inside == value.chart
        return is_ours and not is_chart_part(file, inside) and not is_whole
    if is_whole or not (value.fields and value.path):
        return False
    is_configuration = file.suffix in (".yaml", ".yml", ".json") or "helm" in code.lower()
    return is_configuration and (
        value.chart is not None or file.parent == value.document.real.parent
    )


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


def _may_be(named: Iterable[str], names: Collection[str]) -> bool:
    ends = (_ARCHIVE_END.sub("", each.rstrip("/").rpartition("/")[2]) for each in named)
    return any(end.partition(":")[0] in names or re.search(r"^\.+$|[${]", end) for end in ends)


def _problem(value: _PinnedValue, path: KeyPath, place: Place) -> Problem:
    pinned_at = Place(value.document.file, value.document.line_at(value.offset))
    chart = f"--chart {shown(value.chart)}" if value.chart else "--chart"
    return Problem(
        f"this overrides `{'.'.join(path)}`, which is pinned in {pinned_at}",
        f"Remove the override, or move it into a values file and pin that with {chart}, "
        f"{OR_LEAVE_IT}",
        place,
    )
