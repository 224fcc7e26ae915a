"""Real entrypoints are followed to their server, and real shells run what comes before it."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.images import Item
from tests.support.python_images import config_of, view_of
from topstitch.python_env.startup import StandIn, server_entry, trace_startup

CONSOLE = """\
#!/opt/venv/bin/python
import sys
from app.cli import main
if __name__ == "__main__":
    sys.exit(main())
"""
WRAPPER = """\
#!/bin/bash
shopt -s nullglob extglob
here="$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")"
declare -a parts=( "${here}"/*@(.txt|vars.sh) )
for part in "${parts[@]}"; do
  case "$part" in *.txt) cat "$part";; *.sh) source "$part";; esac
done
if [[ $# -eq 0 ]]; then exec /bin/bash; else exec "$@"; fi
"""
# Each is /start.sh, with vars.sh beside it. `fetch` and `app` must never be run.
SCRIPTS = {
    "exec": '. ./vars.sh && exec python3 -m app "$@"',
    "no exec": "source vars.sh\npython3 prepare.py\nfetch --all\npython3 -u -mapp\necho bye",
    "guards": 'set -euo pipefail\n: "${MODEL:?}"\nfetch || exit 1\n'
    "[ -d /m ] || { echo é; exit 2; }\n. ./vars.sh\n"
    "ulimit -l unlimited\ncp /mounted/x .\nexec python3 -m app $UNSET",
    "waits": "until fetch; do sleep 1; done\nwhile [ ! -f /go ]; do sleep 1; done\n"
    ". ./vars.sh\nfetch &\npython3 -m app &\nwait",
    "logs": "exec > /mounted/log 2>&1\n. ./vars.sh && python3 -m app 2>&1 | tee /mounted/log",
    "redirects": ". ./vars.sh; nohup python3 -m app > /mounted/log 2>&1 &\ntail -f /dev/null",
    "array": '. ./vars.sh\ncmd=(python3 -m app)\ncmd+=(--port 1)\nexec numactl -N 0 "${cmd[@]}"',
    "variables": '. ./vars.sh\nPY="${PY:-python3}"\nM=app\nRUN="$PY -m $M"\neval "exec $RUN"',
    "assignment": "KIT=1 python3 -m app",
    "env": "exec env -u X KIT=1 python3 -m app",
    "function": "up() { . ./vars.sh; }\nmain() { up; exec python3 -m app; }\n"
    '[[ "${BASH_SOURCE[0]}" == "$0" ]] && main "$@"',
    "sourced function": ". ./functions.sh\nkit activate\nexec python3 -m app",
    "default command": '. ./vars.sh\nif [ $# = 0 ]; then set -- python3 -m app; fi\nexec "$@"',
    "branches": '. ./vars.sh\ncase "$1" in shell) exec bash;; *) python3 -m app;; esac',
    "nested": '. ./vars.sh\nexec "$(dirname "$0")/inner.sh" -x',
    "starts itself": 'if [ "$(id -u)" != x ]; then exec gosu app "$0" "$@"; fi\n'
    ". ./vars.sh\nexec python3 -m app",
    "message": 'log() { echo "$@"; }\nlog "now vllm serve"\n. ./vars.sh\nexec python3 -m app',
    "two assignments": 'if false; then\n  A="" B=""\nelse\n  A=1 B=2 # both\nfi\n'
    "C=1 D=2\nfor f in vars.sh; do\n  . ./$f\ndone\nexec python3 -m app",
    "sourced server": ". ./vars.sh\n. ./inner.sh",
    "heredoc": "cat > /mounted/x <<EOF\nfetch\nEOF\npython3 - <<EOF\nopen('ran', 'w')\nEOF\n"
    ". ./vars.sh\nexec python3 -m app",
}
COMMANDS = {
    "text": ["sh", "-c", ". ./vars.sh && exec python3 -m app"],
    "dash keeps an assignment": ["sh", "-c", "KIT=1 python3 -m app"],
    "arguments": [
        "tini",
        "-g",
        "--",
        "bash",
        "-ec",
        'source vars.sh; "$@"',
        "_",
        "python3",
        "-mapp",
    ],
    "wrapper": ["./wrapper.sh", "python3", "-m", "app"],
    "two wrappers": ["bash", "wrapper.sh", "sh", "-c", "fetch; python3 -m app"],
    **dict.fromkeys(SCRIPTS, ("./start.sh",)),
}


def program(text):
    return Item(text, mode=0o755)


@pytest.mark.parametrize("case", COMMANDS)
def test_the_stand_in_runs_behind_what_is_sourced_and_nothing_else_runs(case, tmp_path):
    files = {
        "start.sh": f"#!/usr/bin/env bash\n{SCRIPTS.get(case)}\n",
        "inner.sh": "#!/bin/sh\nfetch\npython3 -m app\n",
        "wrapper.sh": WRAPPER,
        "vars.sh": "export KIT=1\n",
        "functions.sh": "kit() { export KIT=1; }\n",
        "fetch": "#!/bin/sh\ntouch ran\n",
        **dict.fromkeys(["app.py", "prepare.py"], "open('ran', 'w')"),
        "show.py": "import json, os, sys; print(json.dumps([os.getenv('KIT'), *sys.argv[1:]]))",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    view = view_of(tmp_path / "image", [{f"{tmp_path}/{n}": program(t) for n, t in files.items()}])
    env = {"PATH": f"{tmp_path}:{os.path.dirname(sys.executable)}:/usr/bin:/bin"}
    config = config_of(env, Cmd=list(COMMANDS[case]), WorkingDir=str(tmp_path))

    startup = trace_startup(view, config, StandIn(("show.py",)))

    done = subprocess.run(
        startup.command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120
    )
    shown = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("[")]
    assert shown == [["1", "module", "app"]], (done.stderr, startup.command)
    assert startup.entry.module == "app"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("command", "module"),
    [
        (["serve", "--port", "1"], "app.cli"),
        (["dumb-init", "gosu", "user", "serve"], "app.cli"),
        (["conda", "run", "-n", "serve", "python", "-m", "app.main"], "app.main"),
        (["bash", "-lc", 'source /opt/setvars.sh --force && exec vllm serve "$@"', "--"], "vllm"),
        (
            ["sh", "-c", "python3 -m sglang.launch_server & python3 -m proxy"],
            "sglang.launch_server",
        ),
        (["sh", "-c", "vllm --version; python3 -m fetch; exec serve"], "app.cli"),
        (["sh", "-c", "python3 -m fetch; exec llama-server"], None),
        (["/wrapper.sh", "/bin/bash"], None),
        (["/loop.sh"], None),
        (["python3"], None),
        (["sh", "-c", "if ( ' "], None),
        ([], None),
    ],
)
def test_the_entry_is_named_without_running_anything(command, module, tmp_path):
    files = {
        "/usr/bin/serve": program(CONSOLE),
        "/usr/bin/llama-server": program(b"\x7fELF\0"),
        "/wrapper.sh": program(WRAPPER),
        "/loop.sh": program("#!/bin/sh\nexec /loop.sh\n"),
    }

    entry = server_entry(view_of(tmp_path, [files]), config_of(Cmd=command))

    assert (entry and entry.module) == module
    assert (entry and entry.package) == (module and module.partition(".")[0])


def test_a_program_in_the_top_layer_needs_no_lower_one(tmp_path):
    view = view_of(tmp_path, [{"/large": ""}, {"/usr/bin/serve": program(CONSOLE)}], unreadable=1)

    assert server_entry(view, config_of(Cmd=["serve"])).package == "app"
