"""The docs, the schemas and the public API keep up with the code."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

import topstitch
from docs.write_reference import generated_files
from topstitch.cli.main import topstitch as command_group
from topstitch.recipe.model import RecipeFile
from topstitch.recipe.recipe import load_recipes

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
SOURCE = ROOT / "builder/topstitch"
COMMANDS = command_group.list_commands(None)


@pytest.mark.parametrize(
    ("kind", "files"), [("recipe", "recipes/*.yaml"), ("patch", "patches/*/patch.yaml")]
)
def test_schema_accepts_what_is_shipped(kind, files):
    schema = json.loads((ROOT / f"docs/schema/{kind}.json").read_text())
    for file in ROOT.glob(files):
        document = yaml.safe_load(file.read_text())
        jsonschema.validate(document, schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({**document, "unknown": 1}, schema)


def test_shipped_recipes_load_and_are_pinned():
    recipes = load_recipes(ROOT / "recipes")
    assert [bool(base.digest) for recipe in recipes for base in recipe.bases] == [True, True]


def test_documented_recipes_are_valid():
    blocks = (
        block
        for page in PAGES
        for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)
    )
    examples = [
        yaml.load(block, yaml.BaseLoader)
        for block in blocks
        if re.search(r"(?m)^(base|profiles|smoke|tags|sign):", block)
    ]
    assert len(examples) >= 8
    omitted = {"base": "example.com/b:1", "image": "example.com/a", "profiles": {"default": {}}}
    for example in examples:
        RecipeFile.model_validate(omitted | example, context={"folder": ROOT})


def test_generated_files_are_current():
    for path, text in generated_files().items():
        assert (ROOT / "docs" / path).read_text() == text, "run `make reference`"


def test_every_key_and_command_is_documented():
    keys, commands = ((ROOT / f"docs/{page}.md").read_text() for page in ("keys", "commands"))
    names = [field.alias or name for name, field in RecipeFile.model_fields.items()]
    assert [name for name in names if f"\n| `{name}` |" not in keys] == []
    assert [name for name in COMMANDS if f"\n## `{name}`\n" not in commands] == []


@pytest.mark.parametrize("kind", ["recipe", "patch"])
def test_every_key_has_a_description(kind):
    schema = json.loads((ROOT / f"docs/schema/{kind}.json").read_text())
    for mapping in (schema, *schema["$defs"].values()):
        assert [
            name for name, key in mapping["properties"].items() if "description" not in key
        ] == []


def test_written_pages_keep_to_the_word_limits():
    """Words are counted as `wc -w` counts them, with code and the bars of tables."""
    not_counted = {ROOT / "CHANGELOG.md", *(ROOT / "docs" / path for path in generated_files())}
    pages = {*PAGES, *ROOT.glob("docs/**/*.md")} - not_counted
    words = {page.name: len(page.read_text().split()) for page in pages}
    assert {name: count for name, count in words.items() if count > 2_000} == {}
    assert sum(words.values()) <= 28_600


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)(\S+?)\)", page.read_text())
    ):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    names = [page.relative_to(ROOT).as_posix() for page in PAGES if page.name != "README.md"]
    assert [name for name in names if f"]({name})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_named_tests_exist(page):
    for path, function in re.findall(
        r"(?<![\w/])(tests/[\w/]+(?:\.py)?)(?:::(\w+))?", page.read_text()
    ):
        assert (ROOT / path).exists(), path
        assert not function or f"def {function}(" in (ROOT / path).read_text(), function


def test_contributing_names_real_paths_and_maps_every_package():
    text = (ROOT / "CONTRIBUTING.md").read_text()
    paths = re.findall(r"`([\w/]+(?:/|\.(?:py|md|toml)))`", text)
    assert [
        path for path in paths if not ((SOURCE / path).exists() or (ROOT / path).exists())
    ] == []
    packages = [f"{file.parent.name}/" for file in SOURCE.glob("*/__init__.py")]
    modules = [file.name for file in SOURCE.glob("[a-z]*.py")]
    assert [name for name in (*packages, *modules) if name not in paths] == []


def test_every_command_has_its_function():
    assert all(callable(getattr(topstitch, name)) for name in topstitch.__all__)
    assert set(COMMANDS) - set(topstitch.__all__) == {"cache", "import", "schema"}


def test_api_returns_results_and_raises_for_a_bad_recipe(project, capsys):
    project.base.image([{"conf": "slow"}])
    project.recipe(project.patch("fast", {"file": "/conf", "replace": "slow", "with": "fast"}))

    (result,) = topstitch.publish(project.file, untested=True)

    assert (result.published, result.patches[0].state, result.exit_code) == (True, "applied", 0)
    assert capsys.readouterr() == ("", "")
    with pytest.raises(topstitch.InputError):
        topstitch.check(project.folder / "absent.yaml")


def test_help_loads_no_heavy_library():
    script = "import sys; from topstitch.cli.main import run; run(['--help']); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    heavy = {"aiohttp", "docker", "git", "jinja2", "pydantic", "rich", "urllib3", "yaml"}
    assert heavy.isdisjoint(loaded.stdout.split())
