"""The tutorial and the two cases do what they say: their commands and changes are run."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.support.images import distribution, python_layer
from tests.support.project import topstitch
from tests.support.slow_image import BRIEFLY, ONE_BREAK, slow_base

PAGE = Path(__file__).parents[2] / "docs/walkthrough.md"
BUG_STORY, SLOW_STORY = PAGE.read_text().split("\n## From a slow server")
FUNCTION = "import re\n\n\ndef sanitize_message(message: str) -> str:\n    return {}\n"
RELEASES = {"v0.25.1": "message", "v0.26.0": 're.sub("/.*", "", message)'}


def make_change(file, block):
    def side(left_out):
        return "".join(line[1:] for line in block.splitlines(True) if line[0] != left_out)

    text = file.read_text() if file.exists() else ""
    assert side("+") in text
    file.write_text(text.replace(side("+"), side("-"), 1))


def run_commands(block):
    for command, *shown in (part.splitlines() for part in block.split("$ topstitch ")[1:]):
        printed = topstitch(*shlex.split(command)).stdout
        for line in shown:
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert re.search(f"^{pattern}$", printed, re.MULTILINE), printed


def follow(page):
    for kind, file, block in re.findall(r"(?ms)^```(\w+) ?(\S*)\n(.*?)^```", page):
        run_commands(block) if kind == "console" else make_change(Path(file), block)


def test_the_tutorial(docker, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    follow(PAGE.with_name("tutorial.md").read_text())

    (published,) = json.loads(Path("recipes/toy.lock").read_text())["published"]
    tagged = f"localhost/toy:{published['tags'][0]}"
    docker.api.remove_image(tagged, noprune=True)
    assert published["tested"]
    assert f"image: {tagged}@{published['digest']}\n" in Path("compose.yaml").read_text()


def test_from_a_bug_found_to_its_patch_dropped(project, registry, docker, name, monkeypatch):
    for tag, answer in RELEASES.items():
        files = {
            "vllm/__init__.py": f"# {name}\n",
            "vllm/entrypoints/serve/utils/api_utils.py": FUNCTION.format(answer),
        }
        project.base.image([python_layer(), distribution("vllm", files)], tag)
        registry.push(project.base, f"{name}/vllm-openai", tag)
    page = BUG_STORY.replace("registry.example.com", f"{registry.host}/{name}")
    page = page.replace("init vllm/vllm-openai", f"init {registry.host}/{name}/vllm-openai")
    assert f"init {registry.host}/" in page
    monkeypatch.chdir(project.folder)

    follow(page)

    assert ":v0.26.0-" in Path("compose.yaml").read_text()
    assert list(Path("patches").iterdir()) == []


@pytest.mark.slow
def test_from_a_slow_server_to_a_compared_fix(project, registry, docker, name, monkeypatch):
    slow_base(project, ONE_BREAK, "0.26.0")
    registry.push(project.base, f"{name}/vendor/vllm", "0.26.0")
    page = SLOW_STORY.replace("registry.example.com", f"{registry.host}/{name}")
    page = page.replace(" --profile ", f" {shlex.join(map(str, BRIEFLY))} --profile ")
    light = "--concurrency 4 --output-tokens 2 --checks completion --output compared"
    monkeypatch.chdir(project.folder)
    Path("recipes").mkdir()

    follow(page.replace(" --baseline ", f" {light} --baseline "))

    servers = json.loads(Path("compared/samples.json").read_text())["servers"]
    assert [server["args"] for server in servers] == [["/model", "--enforce-eager"], ["/model"]]
    assert servers[0]["image_digest"] != servers[1]["image_digest"]
