"""YAML as plain values with their lines. Scalars stay as typed, so a tag `0.10` is not 0.1."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from topstitch.errors import InputError, Place, Problem
from topstitch.yaml_source import resolve_merge_keys

LARGEST_FILE = 1 << 20
MOST_VALUES = 100_000

Location = tuple[str | int, ...]


@dataclass
class Document:
    """A parsed YAML file: its data, the line of each value, and the problems found in it."""

    file: Path
    data: object = None
    lines: dict[Location, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    # In a merged document: the file that each value comes from, and its location there.
    origins: dict[Location, tuple[Path, Location]] = field(default_factory=dict)

    def place(self, location: Sequence[str | int]) -> Place:
        """The line of a value, or of its nearest parent if the file lacks the value."""
        known = self._known(location)
        return Place(self.origins.get(known, (self.file,))[0], self.lines.get(known))

    def item_origin(self, key: str, index: int) -> tuple[Place, int]:
        """The place of a list's item, and its index in the file that holds it."""
        known = self._known((key, index))
        last = self.origins.get(known, (self.file, known))[1][-1]
        return self.place(known), last if isinstance(last, int) else 0

    def _known(self, location: Sequence[str | int]) -> Location:
        """The part of a location that exists in the document."""
        known: Location = ()
        for part in location:
            if (*known, part) in self.lines:
                known = (*known, part)
        return known


class _TagError(yaml.MarkedYAMLError):
    """A value starts with `!`, which YAML reads as a tag."""


class _EscapeError(yaml.MarkedYAMLError):
    """A quoted string escapes only half of a surrogate pair."""


class _Loader(yaml.SafeLoader):
    """A YAML loader that refuses tags and broken escapes."""

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        """Compose the next node, but refuse a `!tag`, which YAML would drop from the value."""
        # YAML would drop the tag, and so turn the test `! grep x` into its opposite.
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if (tag := getattr(event, "tag", None) or "").startswith("!"):
            raise _TagError(problem=tag, problem_mark=event.start_mark)
        return super().compose_node(parent, index)

    def scan_flow_scalar(self, style: str) -> yaml.ScalarToken:
        """Scan a quoted string, joining escaped surrogate pairs and refusing half of one."""
        # JSON escapes an emoji as two halves, which PyYAML leaves apart.
        token: yaml.ScalarToken = super().scan_flow_scalar(style)
        try:
            token.value = token.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise _EscapeError(problem_mark=token.start_mark) from None
        return token


def read_document(file: Path) -> Document:
    """Read a YAML file into its data and the line of each value. Raise if that fails."""
    try:
        with file.open("rb") as stream:
            raw = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(
            f"cannot read it: {error.strerror}", "Check the path.", Place(file)
        ) from None
    if len(raw) > LARGEST_FILE:
        raise InputError(
            "the file is past the limit of 1 MiB", "Move long text into a diff.", Place(file)
        )
    document = Document(file)
    try:
        nodes = [node for node in yaml.compose_all(raw, _Loader) if node.value != ""]
        if len(nodes) > 1:
            place = Place(file, nodes[1].start_mark.line + 1)
            raise InputError("a second YAML document starts here", "Keep one to a file.", place)
        document.data = _value(document, nodes[0], (), [MOST_VALUES]) if nodes else {}
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(file, error) from None
    except yaml.YAMLError:
        raise InputError(
            "the file is not UTF-8 text",
            "Save it as UTF-8, without control characters.",
            Place(file),
        ) from None
    except RecursionError:
        raise InputError(
            "values nest too deeply, or an alias refers to itself", "Flatten them.", Place(file)
        ) from None
    return document


def _syntax_error(file: Path, error: yaml.MarkedYAMLError) -> InputError:
    """Turn PyYAML's error into an InputError with a line and a remedy."""
    mark = error.problem_mark or error.context_mark
    problem = error.problem or "cannot be parsed"
    place = Place(file, mark.line + 1 if mark else None)
    if isinstance(error, _TagError):
        message = f"YAML reads `{problem}` as a tag, and leaves it out of the value"
        return InputError(message, "Quote text that starts with !.", place)
    if isinstance(error, _EscapeError):
        message = "a `\\u` escape here is only half of a character"
        return InputError(message, "Write the character itself, or both of its escapes.", place)
    text_so_far = "\n".join((mark.buffer or "").split("\n")[: mark.line + 1]) if mark else ""
    if "\xa0" in text_so_far:
        place = Place(file, text_so_far.count("\n", 0, text_so_far.rindex("\xa0")) + 1)
        remedy = "This line holds a no-break space, as text copied from a page does; retype it."
    elif "'\\t'" in problem:
        remedy = "Indent with spaces, not tabs."
    elif "```" in text_so_far:
        remedy = "Remove the ``` lines around it."
    else:
        remedy = (
            "Check the indentation, and quote text that holds `: ` or starts with { [ * & or %."
        )
    return InputError(f"not valid YAML: {problem}", remedy, place)


def _value(document: Document, node: yaml.Node, location: Location, budget: list[int]) -> object:
    """Convert a YAML node to plain data, recording its lines in the document.

    `budget` holds the number of values still allowed, which bounds the expansion of aliases.
    """
    budget[0] -= 1
    if budget[0] < 0:
        raise InputError(
            f"its aliases expand past the limit of {MOST_VALUES:,} values",
            "Use fewer nested aliases.",
            Place(document.file, node.start_mark.line + 1),
        )
    document.lines.setdefault(location, node.start_mark.line + 1)
    if isinstance(node, yaml.SequenceNode):
        items = enumerate(node.value)
        return [_value(document, item, (*location, index), budget) for index, item in items]
    if isinstance(node, yaml.MappingNode):
        return _mapping(document, node, location, budget)
    if not node.tag.endswith(":null"):
        return node.value
    if node.value and location[-2:-1] in (("env",), ("labels",)):
        message = f"`{node.value}` could mean no value, or that very text"
        remedy = f'Write "" or "{node.value}". What the base sets cannot be unset.'
        document.problems.append(Problem(message, remedy, document.place(location)))
    return None


def _mapping(
    document: Document, node: yaml.MappingNode, location: Location, budget: list[int]
) -> dict[str, object]:
    """Convert a YAML mapping node to a dict, noting each key's line and any duplicates."""
    seen: set[str] = set()

    def place(key: yaml.Node) -> Place:
        return Place(document.file, key.start_mark.line + 1)

    def read_pair(key: yaml.Node, value: yaml.Node) -> dict[str, object]:
        """Convert one key and its value. A duplicate key is recorded as a problem."""
        if not isinstance(key, yaml.ScalarNode):
            remedy = 'Quote text that starts with "{{".'
            raise InputError("a key must be plain text", remedy, place(key))
        inner = (*location, key.value)
        if key.value in seen:
            message = f"duplicate key `{key.value}`; the first is on line {document.lines[inner]}"
            document.problems.append(Problem(message, "Keep one of them.", place(key)))
            return {}
        seen.add(key.value)
        document.lines[inner] = key.start_mark.line + 1
        return {key.value: _value(document, value, inner, budget)}

    def read_merged(key: yaml.Node, source: yaml.Node) -> dict[str, object]:
        """Convert the mapping that a `<<` key merges in."""
        fields = _value(document, source, location, budget)
        if not isinstance(fields, dict):
            raise InputError("only a mapping can be merged", "Correct the alias.", place(key))
        return fields

    return resolve_merge_keys(node, read_pair, read_merged)
