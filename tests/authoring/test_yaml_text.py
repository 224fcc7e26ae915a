"""Rewrites of YAML keep every byte that they are not about."""

import random

import pytest
import yaml

from topstitch.authoring.yaml_text import YamlText
from topstitch.errors import InputError

SAVED_AS = {
    "lf": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.fixture(params=SAVED_AS)
def rewrites(request, tmp_path):
    def check(before, change, after):
        file, saved = tmp_path / "app.yaml", SAVED_AS[request.param]
        file.write_bytes(saved(f"# é 🧵\n{before}"))
        assert change(YamlText.read(file)).to_bytes() == saved(f"# é 🧵\n{after}")

    return check


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("p:\n  - a  # why\n\n# next\nz: 1\n", "p:\n  - a  # why\n  - new\n\n# next\nz: 1\n"),
        ("p:\n- 'a'", "p:\n- 'a'\n- 'new'"),
        ("p:\n  - patch: a\n    v: b\nz: 1\n", "p:\n  - patch: a\n    v: b\n  - new\nz: 1\n"),
        ('p: [a, "b"]  # why\n', 'p: [a, "b", "new"]  # why\n'),
        ("p: [\n  a,  # why\n]\n", "p: [\n  a,  # why\n  new,\n]\n"),
        ("p: [\n  a  # why\n]\n", "p: [\n  a,  # why\n  new\n]\n"),
        ("p: a  # why\n", "p: [a, new]  # why\n"),
        ("p:\n  patch: a\n  v: b # c\n", "p:\n  - patch: a\n    v: b # c\n  - new\n"),
        ("p: []  # none\nz: 1\n", "p:  # none\n  - new\nz: 1\n"),
        ("p:\n  # - old\nz: 1\n", "p:\n  - new\n  # - old\nz: 1\n"),
        ("z: 1  # last\n# end\n", "z: 1  # last\np:\n  - new\n# end\n"),
        ("z: |\n  text\n\n...\n", "z: |\n  text\np:\n  - new\n\n...\n"),
        ("z:\n  y:\n", "z:\n  y:\np:\n  - new\n"),
        ("---\n  z: 1", "---\n  z: 1\n  p:\n    - new"),
        ('{"z": "1"}\n', '{"z": "1", "p": ["new"]}\n'),
        ('{"p": []}\n', '{"p": [new]}\n'),
    ],
)
def test_appending(rewrites, before, after):
    rewrites(before, lambda text: text.with_inserted("p", len(text.items("p")), "new"), after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("p:\n  # one\n  - x  # goes\n  - b  # stays\n", "p:\n  # one\n  - b  # stays\n"),
        ("p:\n- a # a - b\n-\n  x\n\nz: 1\n", "p:\n- a # a - b\n\nz: 1\n"),
        ("p:  # all\n  - x\nz: 1\n", "p: []  # all\nz: 1\n"),
        ("p:\n  - patch: x\n    v: b\n  # c\n  - a\n", "p:\n  # c\n  - a\n"),
        ("p: [x, a]\n", "p: [a]\n"),
        ("p: [a, x, b]\n", "p: [a, b]\n"),
        ("p: [ a, 'x' ] # c\n", "p: [ a ] # c\n"),
        ("p: [x]\n", "p: []\n"),
        ("p: [\n  a,  # stays\n  x,  # goes\n]\n", "p: [\n  a,  # stays\n]\n"),
        ("p: [\n  a,  # stays\n  x\n]\n", "p: [\n  a  # stays\n]\n"),
        ("p: x  # c\n", "p: []  # c\n"),
        ("p:\n  patch: x\nz: 1\n", "p: []\nz: 1\n"),
    ],
)
def test_removing(rewrites, before, after):
    def remove(text):
        return text.without(
            "p",
            [i in ("x", {"patch": "x"}, {"patch": "x", "v": "b"}) for i in text.items("p")].index(
                True
            ),
        )

    rewrites(before, remove, after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("p: a/b:1   # c\n", "p: a/b:2   # c\n"),
        ('p: "a/b:1"\n', 'p: "a/b:2"\n'),
        ("p: ['a/b:1', c]\n", "p: ['a/b:2', c]\n"),
        ("p: &name a/b:1\n", "p: &name a/b:2\n"),
        ("p: >-\n  a/b:1\nz: 1\n", "p: a/b:2\nz: 1\n"),
        ("p:\n  - {f: 'x', g: y}\n", "p:\n  - {f: 'a/b:2', g: y}\n"),
        ("p:\n  - {g: y}\n", "p:\n  - {g: y, f: a/b:2}\n"),
        ("p:\n  - g: y # c\n", "p:\n  - g: y # c\n    f: a/b:2\n"),
    ],
)
def test_setting(rewrites, before, after):
    rewrites(before, lambda text: text.with_text("p", 0, "a/b:2", "f"), after)


@pytest.mark.parametrize("text", ["z: &a x\np: *a\n", "p: &a x\nz: *a\n", "<<: {p: x}\n"])
def test_a_value_that_is_used_twice_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="without anchors"):
        YamlText(tmp_path / "app.yaml", text).with_text("p", 0, "y")


def test_any_run_of_changes_means_what_it_should(tmp_path):
    chance = random.Random(5)
    words = ["a", "null", "0.10", "x: y", "# c", "it's", "[", "é", "a,b", "- d", "../p/q"]
    for _ in range(60):
        items = chance.choices(words, k=chance.randrange(4))
        dumped = yaml.safe_dump(
            {"a": "1", "p": items, "z": ["2"]},
            default_flow_style=chance.choice([True, False, None]),
            default_style=chance.choice([None, "'", '"']),
            width=chance.choice([5, 80]),
        )
        text = YamlText(tmp_path / "app.yaml", dumped)
        for _ in range(5):
            index, word = chance.randrange(len(items) or 1), chance.choice(words)
            if items and chance.random() < 0.5:
                text = text.without("p", index)
                del items[index]
            else:
                index += bool(items)
                text = text.with_inserted("p", index, word)
                items.insert(index, word)
            assert yaml.safe_load(text.text) == {"a": "1", "p": items, "z": ["2"]}
