"""`import --compose FILE --service NAME`."""

import os
from pathlib import Path

import pytest
import yaml

from tests.support.authoring import module, release
from tests.support.fleet import compose_plugin, standalone_compose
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
      - PROMPT=$$1
    user: "0:1000"
    working_dir: /models
    devices: [/dev/dri:/dev/dri]
    shm_size: 8g
    network_mode: host
    deploy: {{resources: {{reservations: {{devices: [{{count: all, capabilities: [gpu]}}]}}}}}}
    volumes:
      - ./overlay/core.py:{SITE}/app/core.py:ro
      - ./models:/models:ro
      - scratch:/scratch
      - ~/.cache/huggingface:/root/.cache/huggingface
volumes: {{scratch: {{}}}}
"""


@pytest.fixture
def service(project, no_docker, monkeypatch):
    monkeypatch.chdir(project.folder)
    compose_plugin()
    release(project, "1.0")
    project.write("overlay/core.py", module(c=1))
    project.write("models/m/model.safetensors", "")
    project.write(".env", "HF_TOKEN=hush-hush\n")

    def run(text=COMPOSE, *options, expect=0):
        project.write("compose.yaml", text)
        options = options or ("--service", "llm")
        return topstitch("import", "--compose", "compose.yaml", *options, "--json", expect=expect)

    return run


@pytest.mark.parametrize(
    ("saved", "is_standalone"),
    [(str, True), (lambda text: "\ufeff" + text.replace("\n", "\r\n"), False)],
)
def test_overlays_become_diffs_and_the_launch_a_profile(
    project, service, monkeypatch, saved, is_standalone
):
    if is_standalone:
        Path(os.environ["DOCKER_CONFIG"], "cli-plugins/docker-compose").unlink()
        folder = standalone_compose(project.folder / "bin")
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    project.write("overlay/core.py", saved(module(c=1)))

    result = service(saved(COMPOSE)).json

    text = (project.folder / result["recipe"]).read_text()
    profile = yaml.load(text, yaml.BaseLoader)["profiles"]["llm"]
    profile["mounts"] = set(profile["mounts"])
    assert result["config"] == []
    assert profile == {
        "args": ["--model", "/models/m", "--port", "8001"],
        "env": {"VLLM_LOGGING_LEVEL": "DEBUG", "MAX_TOKENS": "5", "PROMPT": "$1"},
        "secrets": ["HF_TOKEN", "VLLM_API_KEY"],
        "api_key": "VLLM_API_KEY",
        "devices": ["/dev/dri"],
        "gpus": "all",
        "mounts": {
            "../models:/models:ro",
            "project_scratch:/scratch",
            "~/.cache/huggingface:/root/.cache/huggingface",
        },
        "user": "0:1000",
        "workdir": "/models",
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


def test_the_override_file_is_read_as_up_reads_it(project, service):
    project.write("shared.yaml", "services: {proxy: {image: nginx}}")
    mounts = f"volumes: !override ['./overlay/core.py:{SITE}/app/core.py']"
    project.write("compose.override.yaml", f"services:\n  llm:\n    ipc: !reset null\n    {mounts}")
    text = {"include": ["shared.yaml"], **one_service(ipc="host", volumes=["./a:/a"])}

    result = service(text).json

    assert [patch["files"] for patch in result["patches"]] == [[f"{SITE}/app/core.py"]]
    assert profile_of(project) == {}


def test_without_compose_the_error_says_what_to_install(service, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))

    assert "Install Docker Compose 1.29 or later" in service(expect=3).stderr


def one_service(**keys):
    return {"services": {"llm": {"image": "oci:base:1.0", **keys}}}


def profile_of(project):
    return yaml.safe_load((project.folder / "recipes/llm.yaml").read_text())["profiles"]["llm"]


def test_code_on_the_services_pythonpath_is_taken(project, service):
    project.write("hooks/sitecustomize.py", "import app\n")

    text = one_service(environment={"PYTHONPATH": "/hooks"}, volumes=["./hooks:/hooks"])

    assert [patch["files"] for patch in service(text).json["patches"]] == [
        ["/hooks/sitecustomize.py"]
    ]


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"entrypoint": "sh -c 'sh /fix/a.sh && exec app'"}, "sh /fix/a.sh"),
        ({"entrypoint": "python3 /fix/launch.py"}, "/fix/launch.py"),
        ({"entrypoint": "sh -c '. /fix/a.sh'"}, "/fix/a.sh"),
        ({"entrypoint": "sh -c 'exec sh $$START'"}, "the mount on /fix"),
        ({"post_start": [{"command": "sh /fix/a.sh"}]}, "post_start"),
        ({"volumes": ["./fix:/opt/nvidia/entrypoint.d"]}, "the mount on /opt/nvidia/entrypoint.d"),
        ({"volumes": [f"{SITE}/app"]}, f"the mount on {SITE}/app"),
    ],
)
def test_other_changes_to_code_are_named_where_there_is_no_docker(project, service, keys, named):
    project.write("fix/a.sh", "touch /a\n")
    project.write("fix/launch.py", "import os\nos.execvp('app', ['app'])\n")

    result = service(one_service(**{"volumes": ["./fix:/fix"], **keys}), expect=1).json

    assert named in [each["name"] for each in result["differences"]]


def test_an_unreadable_project_is_named_if_it_may_run_the_base(project, service):
    project.write("compose.yaml", one_service())
    for name, image in {"other": "nginx", "same": "oci:../base:1.0", "open": "${IMAGE}"}.items():
        project.write(f"{name}/compose.yaml", one_service(image=image, user="${WHO:?}"))
    command = ["import", "--compose", ".", "--base", "oci:base:1.0", "--json"]

    result = topstitch(*command, expect=1).json

    assert result["profiles"] == ["llm"]
    named = [each["name"] for each in result["differences"]]
    assert named == ["open/compose.yaml", "same/compose.yaml"]
    assert "exists already" in topstitch(*command, expect=2).stderr


def test_no_secret_of_a_service_is_written_or_printed(project, service):
    project.write(".env", "ADMIN_PASSWORD=hush-0001\n")
    script = "export A='x ${ADMIN_PASSWORD}' WANDB_API_KEY=hush-0002; exec app --token ${T_TOKEN:?}"
    text = one_service(
        entrypoint=["sh", "-c", f'{script} "$$@"', "--"],
        command=[
            "--extra",
            '{"api_key": "hush-0003"}',
            "--model",
            "https://h/m?sig=hush-0004",
            "-v",
        ],
        environment={"INDEX": "https://hush-0005@h/simple", "DB": "user ${ADMIN_PASSWORD}"},
    )

    done = service(text, expect=1)

    assert (
        "hush" not in (project.folder / "recipes/llm.yaml").read_text() + done.stdout + done.stderr
    )
    profile = profile_of(project)
    assert profile["entrypoint"][2] == (
        "export A='x '\"${ADMIN_PASSWORD}\"'' WANDB_API_KEY=${WANDB_API_KEY}; "
        'exec app --token ${T_TOKEN} "$@"'
    )
    assert profile["args"] == ["-v"]
    assert {each["name"] for each in done.json["held_back"]} == {
        *("command --extra", "command --model", *profile["secrets"])
    }
    assert sorted(profile["secrets"]) == [
        "ADMIN_PASSWORD",
        "DB",
        "INDEX",
        "T_TOKEN",
        "WANDB_API_KEY",
    ]


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        (COMPOSE, ["-o", "a.yaml"], "Choose with --service: llm, proxy"),
        (COMPOSE, ["--service", "lmm"], "Did you mean llm"),
        (COMPOSE.replace("overlay/core", "absent/core"), [], "but does not exist"),
        (COMPOSE.replace(":-oci:base:1.0", ""), [], "$IMAGE is not set"),
        (COMPOSE.replace(":-oci:base:1.0", ":?set it"), [], "set it"),
        ("- a\n", [], "Compose cannot read it"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(project, service, text, options, said):
    assert said in service(text, *options, expect=2).stderr
    assert not (project.folder / "recipes").exists()
