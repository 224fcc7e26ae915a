"""Write the reference pages and the JSON Schemas from the code. `make reference` runs this."""

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from topstitch.cli.help import COMMANDS_BY_TASK
from topstitch.cli.main import topstitch
from topstitch.recipe.schema import json_schema

Schema = dict[str, Any]

_NOTICE = "<!-- `make reference` writes this page from the code. Do not edit it. -->"

# The heading of each mapping in a recipe or a patch.yaml, by its name in the schema.
_HEADINGS = {
    "Topstitch recipe": "Recipe",
    "PatchEntry": "Entry of `patches`",
    "RunStep": "Step of `run`",
    "ConfigSection": "`config`",
    "Profile": "Profile",
    "SmokeTest": "Smoke test",
    "Thresholds": "`thresholds`",
    "Signing": "`sign`",
    "BaseSignature": "`verify_base`",
    "Topstitch patch": "Patch",
    "DiffSection": "Edit: `diff`",
    "ReplaceSection": "Edit: `replace`",
    "RemoveCallSection": "Edit: `remove_call`",
    "RewriteSection": "Edit: `rewrite`",
    "AddSection": "Edit: `add`",
    "DeleteSection": "Edit: `delete`",
    "MkdirSection": "Edit: `mkdir`",
    "ChownSection": "Edit: `chown`",
    "ChmodSection": "Edit: `chmod`",
    "Reproducer": "`reproducer`",
    "Origin": "`origin`",
    "Check": "Checks",
    "Completion": "Check: `completion`",
    "Stream": "Check: `stream`",
    "ToolCall": "Check: `tool_call`",
    "Reasoning": "Check: `reasoning`",
    "Needle": "Check: `needle`",
    "Degeneration": "Check: `degeneration`",
    "Fidelity": "Check: `fidelity`",
}


def generated_files() -> dict[str, str]:
    """Return the text of each generated file, by its path below docs/."""
    recipe, patch = json_schema("recipe"), json_schema("patch")
    return {
        "commands.md": _page(_commands()),
        "keys.md": _page(_keys(recipe, patch)),
        "schema/recipe.json": json.dumps(recipe, indent=2) + "\n",
        "schema/patch.json": json.dumps(patch, indent=2) + "\n",
    }


def _commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "This is what `topstitch COMMAND --help` prints. [Scripting](scripting.md) has the exit "
        "codes, shell completion and the Python API. A name that no doc shows may change."
    )
    rows = [
        (task, ", ".join(_link(f"`{name}`") for name in names))
        for task, names in COMMANDS_BY_TASK.items()
    ]
    yield _table(("Task", "Commands"), rows)
    root = click.Context(topstitch, info_name="topstitch", **topstitch.context_settings)
    for names in COMMANDS_BY_TASK.values():
        for name in names:
            command = topstitch.get_command(root, name)
            assert command
            yield from _command(click.Context(command, root, name))


def _command(context: click.Context) -> Iterator[str]:
    command = context.command
    assert command.help
    assert command.epilog
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    yield f"## `{context.info_name}`"
    yield f"```text\n{usage}\n```"
    yield inspect.cleandoc(command.help)
    options = (each for each in command.params if isinstance(each, click.Option))
    records = filter(None, (option.get_help_record(context) for option in options))
    rows = [(f"`{flags}`", _escaped(text)) for flags, text in records]
    yield _table(("Option", "Effect"), rows)
    yield "\n".join(["```sh", *re.findall(r"(?m)^  (topstitch .*)", command.epilog), "```"])
    page = command.epilog.rpartition("docs/")[2]
    yield f"See [{page}]({page})."


def _keys(recipe: Schema, patch: Schema) -> Iterator[str]:
    yield "# Keys of recipes and patches"
    yield (
        "These are the keys of a [recipe](#recipe) and of a [`patch.yaml`](#patch), as an editor "
        "shows them from [the schemas](schema). [Recipes](recipes.md) and [Patches](patches.md) "
        "have examples."
    )
    mappings = {recipe["title"]: recipe, patch["title"]: patch, **recipe["$defs"], **patch["$defs"]}
    assert set(mappings) == set(_HEADINGS), "give each mapping of the schemas a heading"
    for name, heading in _HEADINGS.items():
        required = mappings[name].get("required", [])
        keys = sorted(mappings[name]["properties"].items(), key=lambda it: it[0] not in required)
        rows = [
            (f"`{key}`", "required" if key in required else _default(value), _meaning(value))
            for key, value in keys
        ]
        yield f"## {heading}"
        yield _table(("Key", "Default", "Meaning"), rows)


def _default(key: Schema) -> str:
    default = key.get("default")
    return "" if default in (None, "", []) else f"`{json.dumps(default)}`"


def _meaning(key: Schema) -> str:
    """Return a key's description, with its fixed values and links to the keys below it."""
    text = key.get("description", "")
    forms = key.get("anyOf", [key])
    values = [it for form in forms for it in form.get("enum", [form.get("const")]) if it]
    if values:
        text += f" Write {' or '.join(f'`{value}`' for value in values)}."
    if below := dict.fromkeys(re.findall(r"#/\$defs/(\w+)", json.dumps(key))):
        text += f" See {', '.join(_link(_HEADINGS[name]) for name in below)}."
    return text


def _link(heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{heading}](#{anchor})"


def _escaped(text: str) -> str:
    """Escape the characters of a help text that Markdown would take for emphasis or HTML."""
    return re.sub(r"[*<]", r"\\\g<0>", " ".join(text.split()))


def _table(heads: tuple[str, ...], rows: list[Any]) -> str:
    head, *body = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in (heads, *rows))
    return "\n".join([f"| {head} |", "|---" * len(heads) + "|", *(f"| {row} |" for row in body)])


def _page(paragraphs: Iterator[str]) -> str:
    return "\n\n".join([_NOTICE, *paragraphs]) + "\n"


if __name__ == "__main__":
    for path, text in generated_files().items():
        (Path(__file__).parent / path).write_text(text)
