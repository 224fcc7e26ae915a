"""Profiles and checks, as recipes write them."""

from pathlib import Path

import pytest

from topstitch.errors import InputError
from topstitch.recipe.profile_model import Profile
from topstitch.recipe.recipe import load_recipe

HEAD = "base: a/b:1\nimage: c/d\n"
SERVE = "profiles: {p: }\nsmoke:\n- serve: p\n  checks:\n  - "


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("profiles: {graph: }\nsmoke: {serve: grpah}", "Did you mean graph?"),
        ("smoke: {run: x, checks: completion}", "`checks` need `serve`"),
        (f"{SERVE}toolcall", "app.yaml:7: unknown key `toolcall`\n  Did you mean `tool_call`?"),
        (f"{SERVE}needle: {{tokens: [29,000]}}", "greater than or equal to 100"),
        (f"{SERVE}needle: {{depths: 50}}", "less than or equal to 1"),
        (f"{SERVE}reasoning: {{question: why}}", "together"),
        (f"{SERVE}degeneration: {{file: none.jsonl}}", "there is no none.jsonl"),
        ("profiles: {p: {mounts: /models}}", "SOURCE:/TARGET"),
        ("profiles: {p: {shm: lots}}", "not a size"),
        ("profiles: {p: {gpus: '0,1'}}", "device=0,1"),
        ("profiles: {p: {grid: {max-num-seqs: [1]}}}", "--max-num-seqs"),
        ("profiles: {p: {secrets: HF_TOKEN=s3cret}}", "only the name"),
        ("profiles: {p: {secrets: {HF_TOKEN: s3cret}}}", "must be text"),
    ],
)
def test_mistakes(project, text, said):
    with pytest.raises(InputError) as raised:
        load_recipe(project.write("app.yaml", HEAD + text))

    assert said in str(raised.value)
    assert "s3cret" not in str(raised.value)


def test_grid_replaces_arguments_that_are_there_and_switches_flags():
    profile = Profile(args="m --n 4 --eager --k=1", grid={"--n": ["8"], "--k": ["2"]})
    switched = Profile(args="m --eager --n 4", grid={"--eager": ["true", "false"]})

    assert {name: " ".join(each.args) for name, each in profile.variants("p").items()} == {
        "p --n 8 --k 2": "m --eager --n 8 --k 2"
    }
    assert [" ".join(each.args) for each in switched.variants("p").values()] == [
        "m --n 4 --eager",
        "m --n 4",
    ]


def test_the_batch_recipe_is_pinned_and_has_a_scheduler_grid():
    recipe = load_recipe(Path(__file__).parents[2] / "recipes/vllm-openai-batch.yaml")

    variants = recipe.keys.profiles["batch"].variants("batch").values()
    assert recipe.bases[0].digest.startswith("sha256:e4f88a83")
    assert {each.argument("--max-num-seqs") for each in variants} == {"64", "256", "512"}
    assert {each.argument("--revision")[:8] for each in variants} == {"2538ded2"}
