"""`--help` leads a newcomer to each command, its examples and its page."""

import re
import shlex
from pathlib import Path

import click
import pytest

from tests.support.project import topstitch
from topstitch.cli.main import topstitch as command_group

ROOT = Path(__file__).parents[2]


def unwrapped(text):
    return " ".join(text.split())


@pytest.mark.parametrize("name", command_group.list_commands(None))
def test_every_command_is_explained(name):
    command = command_group.get_command(None, name)
    summary = command.help.partition("\n")[0]
    assert unwrapped(topstitch("--help").stdout).count(f" {name} {summary}") == 1

    text = topstitch(name, "--help").stdout
    assert (ROOT / re.search(r"Docs: (\S+)", text)[1]).is_file()
    examples = re.findall(rf"(?m)^    topstitch {name}\b([^>\n]*)", text)
    assert examples
    for example in examples:
        context = click.Context(command)
        given, extra, _ = command.make_parser(context).parse_args(shlex.split(example))
        assert extra == []
        assert {each.name for each in command.params if each.required} <= set(given)

    for option in (each for each in command.params if isinstance(each, click.Option)):
        assert re.fullmatch(r"[A-Z]\S*( \S+){3,}\.", option.help), option.opts
        if isinstance(option.default, str | int | float) and option.default:
            shown = option.opts[0].lstrip("-") if option.is_flag else option.default
            assert f"[default:{shown}" in "".join(text.split()), option.opts


def test_a_mistyped_command_gets_a_suggestion():
    assert "Did you mean 'publish'?" in topstitch("pubilsh", expect=2).stderr
    assert "Did you mean" not in topstitch("xyzzy", expect=2).stderr
