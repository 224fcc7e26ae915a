"""YAML as it is written: merge keys, the spans of values, and changes to the source text."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from yaml import MappingNode, Node, ScalarNode, SequenceNode

T = TypeVar("T")

_ANCHOR_AND_TAG = re.compile(r"(?:[&!]\S*(?:\s+|$)(?:#.*\s*)*)*")


@dataclass(frozen=True)
class Splice:
    """The text that replaces the characters from `start` up to `end`."""

    start: int
    end: int
    text: str


def spliced(text: str, splices: Iterable[Splice]) -> str:
    """Apply splices that do not overlap, copying the text once. Offsets index the original."""
    pieces, position = [], 0
    for splice in sorted(splices, key=lambda each: (each.start, each.end)):
        pieces += [text[position : splice.start], splice.text]
        position = splice.end
    return "".join([*pieces, text[position:]])


def value_span(text: str, node: Node) -> tuple[int, int]:
    """The offsets of a node's value, without its anchor and tag."""
    start, end = node.start_mark.index, node.end_mark.index
    properties = _ANCHOR_AND_TAG.match(text, start, end)
    return (properties.end() if properties else start), end


def resolve_merge_keys(
    mapping: MappingNode,
    read_pair: Callable[[Node, Node], Mapping[str, T]],
    read_merged: Callable[[Node, Node], Mapping[str, T]],
) -> dict[str, T]:
    """A mapping's fields. Its own keys override merged ones, and an earlier merge a later one.

    In the order of the file, `read_pair` gets each ordinary key with its value, and
    `read_merged` gets each `<<` with one of the nodes that it merges.
    """
    own: dict[str, T] = {}
    merged: dict[str, T] = {}
    for key, value in mapping.value:
        if key.tag.endswith(":merge"):
            for source in value.value if isinstance(value, SequenceNode) else [value]:
                merged = {**read_merged(key, source), **merged}
        else:
            own.update(read_pair(key, value))
    return {**merged, **own}


def fields_of(mapping: MappingNode) -> dict[str, Node]:
    """The node of each field, merged ones included. Complex keys and bad merges are skipped."""
    return resolve_merge_keys(
        mapping,
        lambda key, value: {key.value: value} if isinstance(key, ScalarNode) else {},
        lambda _, source: fields_of(source) if isinstance(source, MappingNode) else {},
    )
