"""What an image's command, and the shell text in it, say about the server's Python."""

import json

import pytest

from topstitch.oci.config import Config
from topstitch.python_env.launch import read_launch


def launched_by(text):
    runtime = {"Cmd": ["tini", "--", "bash", "-o", "pipefail", "-c", text], "Env": ["ROOT=/srv"]}
    return read_launch(Config(json.dumps({"config": runtime, "rootfs": {"diff_ids": []}}).encode()))


@pytest.mark.parametrize(
    ("text", "folders"),
    [
        ("PYTHONPATH=$ROOT/a vllm serve", ["/srv/a"]),
        ('export "PYTHONPATH=${ROOT}/a"; vllm serve', ["/srv/a"]),
        ("export PYTHONPATH=${CODE:-/b}; vllm serve", ["/b"]),
        ("cd /c && export PYTHONPATH=/a:$PYTHONPATH && vllm serve", ["/a", "/c"]),
        ("PYTHONPATH='/$ROOT' vllm serve", ["/$ROOT"]),
        ("cat > /notes <<END\nPYTHONPATH=/a\nEND\nvllm serve", []),
    ],
)
def test_variables_are_set_as_the_shell_sets_them(text, folders):
    assert launched_by(text).python_path == folders


@pytest.mark.parametrize(
    "text",
    [
        "/opt/bin/python -m app > /log 2>&1 &\nwait",
        "if true; then exec /opt/bin/python -m app; fi",
        "echo starting # it's slow\n/opt/bin/python -m app --workers $(nproc | cat)",
    ],
)
def test_the_last_program_is_the_server(text):
    assert launched_by(text).python == "/opt/bin/python"
