"""Recipes, patches and locks as people write them, well and badly."""

import json

import pytest

from tests.support.project import topstitch
from topstitch.recipe.recipe import load_recipe

EDIT = {"file": "/conf", "replace": "slow", "with": "fast"}
HEAD = "base: oci:../base:1.0\nimage: oci:../out\n"


def _errors(project):
    return [
        (error["file"].rpartition("/")[2], error["line"], error["message"], error["remedy"])
        for error in project.run("check", expect=2).json["errors"]
    ]


def test_every_mistake_is_reported_at_once(project):
    project.write(
        "patches/fast/patch.yaml", "edits:\n  - file: /conf\n    remove_cal: f\n    count: two\n"
    )
    project.write(
        "recipes/app.yaml",
        "bsae: x\nimage: Upper/Case\nsmoke:\n  - {run: 'true', timeuot: 3}\n"
        "patches: [../patches/fast, ../patches/fsat]\nconfig: {user: a}\nconfig: {user: b}\n",
    )
    errors = _errors(project)
    assert [(file, line) for file, line, *_ in errors] == [
        *[("app.yaml", line) for line in (1, 2, 4, 5, 7)],
        ("patch.yaml", 3),
        ("patch.yaml", 4),
    ]
    assert [remedy for *_, remedy in errors if remedy and "Did you" in remedy] == [
        "Did you mean `base`?",
        "Did you mean `timeout`?",
        "Did you mean fast?",
        "Did you mean `remove_call`?",
    ]
    assert "duplicate key `config`" in errors[4][2]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_stay_as_typed(project, encoding):
    config = "config:\n  env: {X: 1, Y: no, Z: 010, E: }\n  user: 0\n"
    text = f"---\n{HEAD}tags: 0.10\npatches:\n{config}"
    project.write("recipes/app.yaml", text.replace("\n", "\r\n").encode(encoding))
    keys = load_recipe(project.file).keys
    assert (keys.tags, keys.patches, keys.config.user) == (("0.10",), (), "0")
    assert keys.config.env == {"X": "1", "Y": "no", "Z": "010", "E": ""}


def test_anchors_and_merges_work(project):
    smoke = "smoke:\n  - &a {name: a, run: x, timeout: 5}\n  - {<<: *a, name: b}\n"
    project.write("recipes/app.yaml", HEAD + smoke)
    assert [(t.name, t.timeout) for t in load_recipe(project.file).keys.smoke] == [
        ("a", 5),
        ("b", 5),
    ]


BOMB = "".join(f"k{n}: &k{n} [{f'*k{n - 1},' * 9 if n else 1}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (HEAD + BOMB, "aliases expand past the limit"),
        (HEAD + "x: &x [*x]\n", "refers to itself"),
        (HEAD + "x: " + "[" * 5000, "nest too deeply"),
        (HEAD + "#" * (1 << 20), "limit of 1 MiB"),
        (HEAD + "config:\n\tuser: a\n", "not tabs"),
        (HEAD + "tags: {{ inputs }}\n", "Quote text"),
        (HEAD + "tags: '{{ input }}'\n", "'input' is undefined"),
        (HEAD + "tags: '{{ base.__class__.__mro__ }}'\n", "unsafe"),
        (HEAD + "tags: '{{ 9 ** 9 ** 9 }}'\n", "cannot render"),
        (HEAD + "tags: 1.0+cpu\n", "not a valid tag"),
        (HEAD + "tags: []\n", "`tags` is empty"),
        (HEAD + "---\n" + HEAD, "second YAML document"),
        (HEAD + "config: {labels: {topstitch.patches: x}}\n", "Topstitch writes"),
        ("base: https://example.com/a\nimage: a\n", "no scheme"),
        ("base: a\nimage: example.com/a:1\n", "under `tags`"),
        (f"```yaml\n{HEAD}```\n", "Remove the ```"),
        (HEAD + "tags:\xa0a\nrun: b\n", "app.yaml:3: not valid YAML"),
        ("- a\n", "must be a mapping"),
        ("", "`base` is missing"),
        (HEAD.encode() + b"# caf\xe9\n", "not UTF-8"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_recipe_gets_its_cause(project, text, said):
    project.write("recipes/app.yaml", text)
    assert said in project.run("check", expect=2).stderr


def test_lock_holds_the_base_until_the_recipe_names_another(project):
    first = project.base.image([{"conf": "slow"}])["digest"]
    patch = project.patch("fast", EDIT)
    project.recipe(patch)
    assert (
        "does not hold the base"
        in project.run("publish", "--untested", "--locked", expect=2).stderr
    )
    project.run("check")
    assert not project.lock.exists()
    project.run("publish", "--untested")

    project.base.image([{"conf": "moved on"}])
    assert project.run("publish", "--untested", "--locked").result["base"].endswith(first)

    second = project.base.image([{"conf": "still slow"}], "2.0")["digest"]
    project.recipe(patch, base="oci:../base:2.0")
    project.run("publish", "--untested", "--locked", expect=2)
    project.run("publish", "--untested")
    lock = json.loads(project.lock.read_text())
    assert ([each["digest"] for each in lock["bases"]], len(lock["published"])) == ([second], 2)


def lock_with(**fields):
    entry = {"image": "a", "digest": "sha256:" + "1" * 64, "tags": ["v1"], "base": "b:1"}
    return json.dumps({"published": [{**entry, "tested": True, **fields}]})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("<<<<<<< HEAD\n{}", "not valid JSON"),
        ('{"version": 2}', "newer Topstitch"),
        ('{"version": "1"}', "damaged at version"),
        ('{"bases": [{}]}', "damaged"),
        (lock_with(tags=[]), "damaged at published.0.tags"),
        (lock_with(base="Not an image"), "damaged at published.0.base"),
    ],
)
def test_bad_lock_is_named_and_left_alone(project, text, said):
    project.base.image([{}])
    project.recipe()
    project.lock.write_text(text)
    assert said in project.run("publish", "--untested", expect=2).stderr
    assert project.lock.read_text() == text


def test_patch_can_be_limited_to_some_of_several_bases(project):
    project.base.image([{"conf": "slow"}], "v0.25.1")
    project.base.image([{"conf": "gone"}], "0.26.0-b2")
    entry = {"patch": project.patch("fast", EDIT), "versions": ">=0.25,<0.26"}
    project.recipe(entry, base=["oci:../base:v0.25.1", "oci:../base:0.26.0-b2"])
    results = project.run("publish", "--untested").json["results"]
    assert [[patch["state"] for patch in result["patches"]] for result in results] == [
        ["applied"],
        [],
    ]
    assert len(json.loads(project.lock.read_text())["bases"]) == 2


def test_folder_of_recipes_reads_a_shared_base_once(project, registry, name):
    manifest = project.base.json(project.base.image([{"conf": f"slow {name}"}])["digest"])
    base = registry.push(project.base, name)
    good = project.recipe(project.patch("fast", EDIT), base=base).read_text()
    project.patch("stale", {**EDIT, "replace": "absent"})
    project.write("recipes/bad.yml", good.replace("fast", "stale"))

    results = topstitch("check", project.file.parent, "--json", expect=1).json["results"]

    assert [result["patches"][0]["state"] for result in results] == ["applied", "conflict"]
    for blob in (manifest["config"], *manifest["layers"]):
        assert registry.log.count(f"GET /v2/{name}/blobs/{blob['digest']}") == 1
