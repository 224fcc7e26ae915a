"""Recognise the record of a past measurement, whose image says what ran and decides nothing."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

import yaml

from topstitch.deploy.pinning.documents import DeploymentFile, finder_for
from topstitch.deploy.pinning.uses import ImageUse
from topstitch.deploy.pinning.yaml_format import yaml_uses

_Span = tuple[int, int]

# Not `updated`, `added` or `released`, which the entries of a catalogue have too.
_WHEN = re.compile(
    r"(?:(?:run|test|bench\w*|start|end)_)?(?:date|time|datetime|timestamp)"
    r"|(?:measured|recorded|tested|run|ran|started|finished)(?:_at|_on)?"
)
_DATE = re.compile(r"20\d\d[-/]?[01]\d[-/]?[0-3]\d(?!\d).*|1\d{9}(?:\d{3}|\.\d+)?")
_FIGURE = re.compile(
    r"(?:^|_)(?:tps|qps|rps|ttft|tpot|itl|e2el|throughput|goodput|latency|accuracy|perplexity"
    r"|score|(?:tok|tokens|req|requests)_(?:per_)?(?:s|sec|second))(?:_|$)"
)
_LIMIT = re.compile(r"(?:^|_)(?:max|min|target|limit|slo|sla|threshold|budget|expected)(?:_|$)")
_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e[-+]?\d+)?")


def is_in_a_record(document: DeploymentFile, use: ImageUse) -> bool:
    """Whether a reference lies in a mapping that has a date and a measured figure."""
    return any(start <= use.offset < stop for start, stop in _records(document))


@lru_cache(1)
def _records(document: DeploymentFile) -> list[_Span]:
    """Return the ranges of a YAML or JSON file that record a measurement."""
    if finder_for(document.file) is not yaml_uses:
        return []
    return list(_record_spans(re.sub("[\t\ufeff]", " ", document.text_with_line_feeds)))


def _record_spans(text: str) -> Iterator[_Span]:
    """Yield where each record of YAML or JSON text lies. Invalid text has none."""
    try:
        pending = list(yaml.compose_all(text, yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError):
        return
    seen = set()
    while pending:
        node = pending.pop()
        if node in seen or isinstance(node, yaml.ScalarNode):
            continue
        seen.add(node)
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
            continue
        pending += (value for _, value in node.value)
        start, stop = node.start_mark.index, node.end_mark.index
        fields = ((key.value, value.value) for key, value in node.value)
        scalars = [pair for pair in fields if all(isinstance(each, str) for each in pair)]
        # What has an anchor may be used again outside the record.
        if _is_a_measurement(scalars) and not re.search(r"[:-] +&\w", text[start:stop]):
            yield start, stop


def _is_a_measurement(fields: Iterable[tuple[str, str]]) -> bool:
    """Whether a mapping's fields hold both a date and a measured figure."""
    values = {_snake_case(key): value.strip() for key, value in fields}
    is_dated = any(_WHEN.fullmatch(key) and _DATE.fullmatch(each) for key, each in values.items())
    figures = (
        each for key, each in values.items() if _FIGURE.search(key) and not _LIMIT.search(key)
    )
    return is_dated and any(map(_NUMBER.fullmatch, figures))


def _snake_case(key: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z\d])(?=[A-Z])", "_", key).strip("_").lower()
