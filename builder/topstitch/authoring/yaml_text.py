"""Change values in a YAML file and leave every other byte as its author wrote it."""

import codecs
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any, Self

import yaml
from yaml.reader import Reader

from topstitch.errors import InputError, Place
from topstitch.recipe.fields import as_list
from topstitch.yaml_source import Splice, fields_of, spliced

Item = str | Mapping[str, str | Sequence[str]]

_SAFE_UNQUOTED = re.compile(r"[\w./][\w./@+=~-]*(?::[\w./@+=~-]+)*")
_NEWLINE = re.compile(r"\r\n?|\n")
_BLANK_OR_COMMENT = r"(?:\s|#[^\r\n]*)*"


@dataclass(frozen=True)
class YamlText:
    """The text of a YAML mapping, with edits that keep its comments and layout.

    A key's single value is read as a list of one item.
    """

    file: Path
    text: str
    encoding: str = "utf-8"
    mark: str = ""  # The byte order mark, which PyYAML's columns do not count.

    @classmethod
    def read(cls, file: Path) -> Self:
        """Read a YAML file, remembering its encoding and byte order mark."""
        raw = file.read_bytes()
        encoding = Reader(raw).encoding or "utf-8"
        text = codecs.decode(raw, encoding)
        body = text.removeprefix("\ufeff")
        return cls(file, body, encoding, text[: len(text) - len(body)])

    def to_bytes(self) -> bytes:
        return (self.mark + self.text).encode(self.encoding)

    def items(self, key: str) -> list[Any]:
        """Return the values under a top-level key, as a list even if there is one or none."""
        value = _data(_root(self.text)).get(key)
        return [] if value is None else as_list(value)

    def with_text(self, key: str, index: int, text: str, field: str | None = None) -> Self:
        """Set an item that is text, or its `field` if it is a mapping, in the same quoting."""
        items, node = self.items(key), self._nodes(key)[index]
        if isinstance(node, yaml.MappingNode) and field:
            items[index][field] = text
            pair = _pair(node, field)
            if pair is None:
                return self._checked(self._with_field(node, field, _scalar(text)), key, items)
            node = pair[1]
        else:
            items[index] = text
        start, end = self._span(node)
        properties = re.match(r"(?:[&!]\S*\s+)*", self.text[start:end])
        start += properties.end() if properties else 0
        written = _scalar(text, getattr(node, "style", None))
        return self._checked(self._spliced(start, end, written), key, items)

    def with_value(self, key: str, text: str) -> Self:
        """Set a key that holds text and never a list."""
        if self.items(key):
            return self.with_text(key, 0, text)
        return self._checked(self._with_key(key, _scalar(text)), key, [text])

    def with_mapping(self, key: str, mapping: Item) -> Self:
        """Set a key that holds one mapping."""
        return self._checked(self._with_key(key, _inline(mapping)), key, [mapping])

    def with_item(self, key: str, index: int, item: Item) -> Self:
        """Replace the item at `index`."""
        items = self.items(key)
        items[index] = item
        start, end = self._span(self._nodes(key)[index])
        return self._checked(self._spliced(start, end, _inline(item)), key, items)

    def with_inserted(self, key: str, index: int, item: Item) -> Self:
        """Add an item after the first `index` ones; `index` is 0 only for an empty list."""
        items = self.items(key)
        items.insert(index, item)
        return self._checked(self._inserted(key, index, item), key, items)

    def without(self, key: str, index: int) -> Self:
        """Remove an item with the comment on its line. Comments on other lines stay."""
        items = self.items(key)
        del items[index]
        return self._checked(self._removed(key, index), key, items)

    def without_all(self, key: str, indexes: Sequence[int]) -> Self:
        """Remove several items. A block list loses them together, to save parsing it for each."""
        pair = _pair(_root(self.text), key) if indexes else None
        if pair is None or len(indexes) == 1 or not _is_block_list(pair[1]):
            return reduce(lambda text, at: text.without(key, at), sorted(indexes)[::-1], self)
        first, *others = sorted(indexes)
        nodes, gone = self._nodes(key), set(others)
        lines = [
            Splice(
                self._line_start(self._dash(pair[1], at)),
                self._next_line(self._span(nodes[at])[1]),
                "",
            )
            for at in others
        ]
        items = [item for at, item in enumerate(self.items(key)) if at not in gone]
        return self._checked(spliced(self.text, lines), key, items).without(key, first)

    def _inserted(self, key: str, index: int, item: Item) -> str:
        """The text with an item inserted, in the style in which the key's value is written."""
        root = _root(self.text)
        pair, nodes = _pair(root, key), self._nodes(key)
        written = _inline(item, getattr(nodes[index - 1], "style", None) if nodes else None)
        if pair is None and root.flow_style:
            end = self._span(root.value[-1][1])[1]
            return self._spliced(end, end, f", {json.dumps(key)}: {json.dumps([item])}")
        if pair is None:
            margin = " " * root.start_mark.column
            return self._below(self._span(root)[1], f"{margin}{key}:", f"{margin}  - {written}")
        name, value = pair
        start, end = self._span(value)
        first_dash = " " * name.start_mark.column + "  - "
        if _is_block_list(value):
            margin = " " * self._column(self._dash(value, index - 1))
            return self._below(self._span(nodes[index - 1])[1], f"{margin}- {written}")
        if isinstance(value, yaml.SequenceNode) and nodes:
            return self._inserted_in_flow(nodes[index - 1], written)
        if not nodes and (root.flow_style or isinstance(value, yaml.SequenceNode)):
            if root.flow_style or _NEWLINE.search(self.text, start, end):
                is_list = isinstance(value, yaml.SequenceNode)
                at = (start + 1, start + 1) if is_list else (start, end)
                return self._spliced(*at, written if is_list else f"[{written}]")
            start = len(self.text[:start].rstrip(" \t"))
        if not nodes:
            emptied = replace(self, text=self._spliced(start, end, ""))
            return emptied._below(start, first_dash + written)
        if isinstance(value, yaml.MappingNode) and not value.flow_style:
            # One mapping that stood for a list becomes the list's first item.
            margin = " " * value.start_mark.column
            first = "- " + _NEWLINE.sub(r"\g<0>  ", self.text[start:end])
            listed = replace(self, text=self._spliced(start, end, first))
            return listed._below(start + len(first), f"{margin}- {written}")
        return self._spliced(start, end, f"[{self.text[start:end]}, {written}]")

    def _inserted_in_flow(self, previous: yaml.Node, written: str) -> str:
        """Return the text with an item inserted after `previous` in a `[a, b]` list."""
        start, end = self._span(previous)
        margin = self.text[self._line_start(start) : start]
        rest = re.match(r"[ \t]*(,?)[ \t]*(?:#[^\r\n]*)?[\r\n]", self.text[end:])
        if margin.strip() or rest is None:
            return self._spliced(end, end, f", {written}")
        if rest[1]:
            return self._below(end, f"{margin}{written},")
        return replace(self, text=self._spliced(end, end, ","))._below(end, margin + written)

    def _removed(self, key: str, index: int) -> str:
        """Return the text without one item of the list under a key."""
        pair, nodes = _pair(_root(self.text), key), self._nodes(key)
        assert pair is not None
        name, value = pair
        start, end = self._span(nodes[index])
        if isinstance(value, yaml.SequenceNode) and value.flow_style:
            return self._removed_from_flow(nodes, index)
        if _is_block_list(value):
            start = self._dash(value, index)
        elif value.start_mark.line == name.start_mark.line:
            return self._spliced(start, end, "[]")
        text = self._spliced(self._line_start(start), self._next_line(end), "")
        colon = self.text.index(":", name.end_mark.index) + 1
        return text if len(nodes) > 1 else spliced(text, [Splice(colon, colon, " []")])

    def _removed_from_flow(self, nodes: Sequence[yaml.Node], index: int) -> str:
        """Return the text without one item of a `[a, b]` list, and without its comma."""
        start, end = self._span(nodes[index])
        comma = re.compile(r"\s*,[ \t]*").match(self.text, end)
        end = comma.end() if comma else end
        before, after = self._line_start(start), self._next_line(end)
        if re.fullmatch(_BLANK_OR_COMMENT, self.text[before:start] + self.text[end:after]):
            text, start = self._spliced(before, after, ""), before
        else:
            text = self._spliced(start, end, "")
        if comma or index == 0:
            return text
        # The item was last, so the comma before it goes too.
        previous = self._span(nodes[index - 1])[1]
        between = re.sub(r"^\s*,(?:[ \t]*\Z)?", "", text[previous:start])
        return spliced(text, [Splice(previous, start, between)])

    def _with_field(self, node: yaml.MappingNode, field: str, written: str) -> str:
        """The text with a new field at the end of a mapping."""
        end = self._span(node.value[-1][1])[1]
        if node.flow_style:
            return self._spliced(end, end, f", {field}: {written}")
        return self._below(end, f"{' ' * node.value[0][0].start_mark.column}{field}: {written}")

    def _with_key(self, key: str, written: str) -> str:
        """The text with a top-level key set to `written`, added if it is missing."""
        root = _root(self.text)
        if pair := _pair(root, key):
            colon = self.text.index(":", pair[0].end_mark.index) + 1
            return self._spliced(colon, max(colon, self._span(pair[1])[1]), f" {written}")
        return self._with_field(root, key, written)

    def _nodes(self, key: str) -> list[yaml.Node]:
        """The nodes of a key's items. Raises an error if they come from an alias or a merge key."""
        pair = _pair(_root(self.text), key)
        if pair is None and self.items(key):
            raise self._cannot_rewrite(key)
        if pair is None or pair[1].tag.endswith(":null"):
            return []
        if pair[1].start_mark.index < pair[0].start_mark.index:
            raise self._cannot_rewrite(key)
        return list(pair[1].value) if isinstance(pair[1], yaml.SequenceNode) else [pair[1]]

    def _span(self, node: yaml.Node) -> tuple[int, int]:
        """A node's offsets, without the trailing blank lines and comments that PyYAML includes."""
        start = node.start_mark.index
        while isinstance(node, yaml.CollectionNode) and not node.flow_style:
            node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
        return start, start + len(self.text[start : node.end_mark.index].rstrip())

    def _dash(self, block: yaml.Node, index: int) -> int:
        """The offset of the dash before an item of a block list."""
        start = self._span(block.value[index - 1])[1] if index else block.start_mark.index
        gap = re.compile(rf"(?:[&!]\S*)?{_BLANK_OR_COMMENT}").match(self.text, start)
        return gap.end() if gap else start

    def _below(self, index: int, *lines: str) -> str:
        """Add lines under the one that holds `index`."""
        newline = found[0] if (found := _NEWLINE.search(self.text)) else "\n"
        end = len(self.text[: self._next_line(index)].removesuffix("\n").removesuffix("\r"))
        return self._spliced(end, end, "".join(newline + line for line in lines))

    def _line_start(self, index: int) -> int:
        """Return the offset at which the line that holds `index` starts."""
        return max(self.text.rfind(end, 0, index) for end in "\r\n") + 1

    def _next_line(self, index: int) -> int:
        """Return the offset at which the line after `index` starts."""
        return found.end() if (found := _NEWLINE.search(self.text, index)) else len(self.text)

    def _column(self, index: int) -> int:
        return index - self._line_start(index)

    def _spliced(self, start: int, end: int, text: str) -> str:
        """Return the text with the characters from `start` up to `end` replaced."""
        return spliced(self.text, [Splice(start, end, text)])

    def _checked(self, text: str, key: str, items: list[Any]) -> Self:
        """Accept the new text only if it parses to the old data with `key` set to `items`."""
        changed = replace(self, text=text)
        expected = {**_data(_root(self.text)), key: json.loads(json.dumps(items))}
        try:
            if {**_data(_root(text)), key: changed.items(key)} == expected:
                return changed
        except (yaml.YAMLError, StopIteration):
            pass
        raise self._cannot_rewrite(key)

    def _cannot_rewrite(self, key: str) -> InputError:
        """Make the error for a key that cannot be changed without changing something else."""
        pair = _pair(_root(self.text), key)
        return InputError(
            f"`{key}` cannot be changed without changing something else",
            "Write it out as a plain list or value, without anchors, aliases or merge keys.",
            Place(self.file, pair[0].start_mark.line + 1 if pair else None),
        )


@lru_cache(maxsize=2)
def _root(text: str) -> yaml.MappingNode:
    """Parse YAML text, and return its first document that is a mapping."""
    nodes = yaml.compose_all(text, yaml.SafeLoader)
    return next(node for node in nodes if isinstance(node, yaml.MappingNode))


def _pair(mapping: yaml.MappingNode, key: str) -> tuple[yaml.Node, yaml.Node] | None:
    """Return the key node and the value node for a key of a mapping, or None."""
    return next((pair for pair in mapping.value if pair[0].value == key), None)


def _is_block_list(node: yaml.Node) -> bool:
    return isinstance(node, yaml.SequenceNode) and not node.flow_style


def _data(node: yaml.Node) -> Any:
    """A node as lists, dicts and strings. Scalars stay text, except that null becomes None."""
    if isinstance(node, yaml.SequenceNode):
        return [_data(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return {key: _data(value) for key, value in fields_of(node).items()}
    return None if node.tag.endswith(":null") else node.value


def _scalar(text: str, style: str | None = None) -> str:
    """Write text as a YAML scalar, in the quoting `style` if possible."""
    if style == "'" and text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    if style != '"' and _SAFE_UNQUOTED.fullmatch(text) and yaml.safe_load(text) == text:
        return text
    return json.dumps(text, ensure_ascii=False)


def _inline(item: Item | Sequence[str], style: str | None = None) -> str:
    """Write an item as YAML on one line."""
    if isinstance(item, str):
        return _scalar(item, style)
    if isinstance(item, Mapping):
        return "{" + ", ".join(f"{key}: {_inline(value)}" for key, value in item.items()) + "}"
    return "[" + ", ".join(map(_scalar, item)) + "]"
