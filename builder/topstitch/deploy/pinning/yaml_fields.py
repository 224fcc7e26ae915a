"""Set the fields of a YAML or JSON mapping in its source text, and nothing around them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from yaml import MappingNode, ScalarNode

from topstitch.deploy.pinning.uses import UnsafeError
from topstitch.deploy.pinning.words import has_placeholder
from topstitch.yaml_source import Splice, fields_of, value_span

_LINE_END = re.compile("\r\n|\r|\n")
# What Go's parsers, which follow YAML 1.1 or 1.2, would not read as a string.
_NOT_A_STRING = re.compile(
    r"[0-9][0-9_.-]*(?:e[-+]?\d+)?|0[xob][0-9a-f_]+|y|n|yes|no|on|off|true|false|null", re.I
)


@dataclass(frozen=True)
class Fields:
    """The scalar fields of one YAML or JSON mapping, tied to their source text."""

    text: str
    mapping: MappingNode
    nodes: dict[str, ScalarNode]
    inherited: Mapping[str, str] = field(default_factory=dict)  # From a chart's own values.

    def get(self, key: str | None) -> str:
        """A field's value, own or inherited. Empty if it is missing or null."""
        node = self.nodes.get(key or "")
        if node is None:
            return self.inherited.get(key or "", "")
        if node.tag.endswith(":null"):
            return ""
        start, end = value_span(self.text, node)
        written = self.text[start:end]
        # Templates were masked for the parser, so only the source text has them.
        return written.strip("\"'") if "{{" in written else str(node.value).strip()

    def first_of(self, *keys: str) -> str | None:
        """The first of `keys` that the mapping has or inherits."""
        return next((key for key in keys if key in self.nodes or key in self.inherited), None)

    def set(self, values: dict[str, str]) -> list[Splice]:
        """The splices that give fields these values, adding any field that is missing."""
        changed = {key: value for key, value in values.items() if self.get(key) != value}
        added = {key: value for key, value in changed.items() if key not in self.nodes}
        splices = [self._replace(key, value) for key, value in changed.items() if key not in added]
        return splices + ([self._add(added)] if added else [])

    def _replace(self, key: str, value: str) -> Splice:
        """Return the text change that sets a field. Raise if it is a template or a block of
        text.
        """
        node = self.nodes[key]
        if has_placeholder(self.get(key)):
            raise UnsafeError(f"a variable or template supplies `{key}`", "Write its value out")
        if node.style in ("|", ">"):
            raise UnsafeError(f"`{key}` is a block of text", "Write it on one line")
        start, end = value_span(self.text, node)
        space = " " if start == end and not self.text[start - 1].isspace() else ""
        return Splice(start, end, space + self._quoted(value, node.style))

    def _add(self, values: dict[str, str]) -> Splice:
        """Insert fields after the mapping's last one-line field that is not merged or aliased."""
        own = [
            (key, value)
            for key, value in self.mapping.value
            if isinstance(value, ScalarNode)
            and value.style not in ("|", ">")
            and key.end_mark.index < value.start_mark.index < value.end_mark.index
        ]
        if not own:
            raise UnsafeError(f"there is no place for `{next(iter(values))}`", "Add the field")
        key, last = own[-1]
        pairs = [
            f"{self._quoted(name, key.style)}: {self._quoted(value, None)}"
            for name, value in values.items()
        ]
        end = last.end_mark.index
        if self.mapping.flow_style:
            return Splice(end, end, "".join(f", {pair}" for pair in pairs))
        next_line_end = _LINE_END.search(self.text, end)
        end = next_line_end.start() if next_line_end else len(self.text)
        line_end = _LINE_END.search(self.text)
        indent = (line_end[0] if line_end else "\n") + " " * key.start_mark.column
        return Splice(end, end, "".join(indent + pair for pair in pairs))

    def _quoted(self, value: str, style: str | None) -> str:
        """Quote a value in the given style, or else only where JSON or YAML needs it."""
        is_json = self.mapping.flow_style and self.mapping.value[0][0].style == '"'
        quote = style or ('"' if is_json or not value or _NOT_A_STRING.fullmatch(value) else "")
        return f"{quote}{value}{quote}"


def scalar_fields(text: str, mapping: MappingNode) -> Fields:
    """Return those fields of a YAML mapping whose values are scalars."""
    fields = fields_of(mapping).items()
    return Fields(text, mapping, {k: v for k, v in fields if isinstance(v, ScalarNode)})
