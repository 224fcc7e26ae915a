"""`import --compose FILE --service NAME`."""

import pytest
import yaml

from tests.support.authoring import module, release
from tests.support.images import SITE
from tests.support.project import topstitch

COMPOSE = f"""\
x-shared: &shared
  ipc: host
services:
  proxy: {{image: nginx}}
  llm:
    <<: *shared
    image: ${{IMAGE:-oci:base:1.0}}
    command: --model /models/m --port 8001 --api-key hush-hush
    environment:
      - VLLM_LOGGING_LEVEL=DEBUG
      - HF_TOKEN=${{HF_TOKEN}}
      - MAX_TOKENS=5
    devices: [/dev/dri:/dev/dri]
    shm_size: 8g
    network_mode: host
    deploy: {{resources: {{reservations: {{devices: [{{driver: nvidia, count: all}}]}}}}}}
    volumes:
      - ./overlay/core.py:{SITE}/app/core.py:ro
      - ./models:/models:ro
      - ~/.cache/huggingface:/root/.cache/huggingface
"""


@pytest.fixture
def service(project, no_docker, monkeypatch):
    monkeypatch.chdir(project.folder)
    release(project, "1.0")
    project.write("overlay/core.py", module(c=1))
    project.write("models/m/model.safetensors", "")
    project.write(".env", "HF_TOKEN=hush-hush\n")

    def run(text=COMPOSE, *options, expect=0):
        project.write("compose.yaml", text)
        options = options or ("--service", "llm")
        return topstitch("import", "--compose", "compose.yaml", *options, "--json", expect=expect)

    return run


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_overlays_become_diffs_and_the_launch_a_profile(project, service, saved):
    project.write("overlay/core.py", saved(module(c=1)))

    result = service(saved(COMPOSE)).json

    text = (project.folder / result["recipe"]).read_text()
    profile = yaml.load(text, yaml.BaseLoader)["profiles"]["llm"]
    assert profile == {
        "args": ["--model", "/models/m", "--port", "8001"],
        "env": {"VLLM_LOGGING_LEVEL": "DEBUG", "MAX_TOKENS": "5"},
        "secrets": ["HF_TOKEN", "VLLM_API_KEY"],
        "api_key": "VLLM_API_KEY",
        "devices": ["/dev/dri"],
        "gpus": "all",
        "mounts": ["../models:/models:ro", "~/.cache/huggingface:/root/.cache/huggingface"],
        "shm": "8g",
        "ipc": "host",
        "port": "8001",
    }
    assert "hush" not in text + str(result)
    assert [each["name"] for each in result["not_expressed"]] == ["network_mode"]
    diff = (project.folder / result["patches"][0]["path"] / "changes.diff").read_text()
    assert [line for line in diff.splitlines()[4:] if line[0] in "+-"] == ["-c = 0", "+c = 1"]


def test_a_mounted_package_folder_gives_changed_new_and_deleted_files(project, service):
    release(project, "1.0", old="")
    project.write("overlay/__init__.py", "")
    project.write("overlay/new.py", "")
    text = COMPOSE.replace(f"./overlay/core.py:{SITE}/app/core.py", f"./overlay:{SITE}/app")

    (patch,) = service(text).json["patches"]

    assert patch["files"] == [f"{SITE}/app/{name}.py" for name in ("core", "new", "old")]


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        (COMPOSE, ["-o", "a.yaml"], "Choose with --service: proxy, llm"),
        (COMPOSE, ["--service", "lmm"], "Did you mean llm"),
        (COMPOSE.replace("overlay/core", "absent/core"), [], "but does not exist"),
        (COMPOSE.replace(":-oci:base:1.0", ""), [], "$IMAGE is not set"),
        (COMPOSE.replace(":-oci:base:1.0", ":?set it"), [], "compose.yaml:7"),
        ("- a\n", [], "not a Compose file"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(project, service, text, options, said):
    assert said in service(text, *options, expect=2).stderr
    assert not (project.folder / "recipes").exists()
