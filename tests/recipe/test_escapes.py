"""Text as JSON escapes it."""

import json

import pytest

from topstitch.errors import InputError
from topstitch.recipe.yaml_document import read_document


def test_an_escaped_emoji_is_one_character(tmp_path):
    fields = {"labels": {"note \U0001f600": "fast \U0001f680"}}
    (tmp_path / "a.json").write_text(json.dumps(fields))

    assert read_document(tmp_path / "a.json").data == fields


def test_half_of_a_character_is_refused_with_its_line(tmp_path):
    (tmp_path / "a.yaml").write_text('a: 1\nb: "\\ud83d"\n')

    with pytest.raises(InputError, match=r"a\.yaml:2: .*half of a character"):
        read_document(tmp_path / "a.yaml")
