"""The walkthrough does what it says: its commands and changes are run as they stand."""

import re
import shlex
from pathlib import Path

from tests.support.images import distribution, python_layer
from tests.support.project import topstitch

PAGE = Path(__file__).parents[2] / "docs/walkthrough.md"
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


def test_from_a_bug_found_to_its_patch_dropped(project, registry, docker, name, monkeypatch):
    for tag, answer in RELEASES.items():
        files = {
            "vllm/__init__.py": f"# {name}\n",
            "vllm/entrypoints/serve/utils/api_utils.py": FUNCTION.format(answer),
        }
        project.base.image([python_layer(), distribution("vllm", files)], tag)
        registry.push(project.base, f"{name}/vllm-openai", tag)
    page = PAGE.read_text().replace("registry.example.com", f"{registry.host}/{name}")
    page = page.replace("init vllm/vllm-openai", f"init {registry.host}/{name}/vllm-openai")
    assert f"init {registry.host}/" in page
    monkeypatch.chdir(project.folder)

    for kind, file, block in re.findall(r"(?ms)^```(\w+) ?(\S*)\n(.*?)^```", page):
        run_commands(block) if kind == "console" else make_change(Path(file), block)

    assert ":v0.26.0-" in Path("compose.yaml").read_text()
    assert list(Path("patches").iterdir()) == []
