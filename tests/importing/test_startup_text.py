"""Which commands of an entrypoint are watched, and the text that is left without them."""

from pathlib import Path

import pytest

from topstitch.errors import Place
from topstitch.importing.compose.commands import Role
from topstitch.importing.compose.service import ComposeService, ServiceMount
from topstitch.importing.compose.startup_text import StartupText


def startup(folder, *words):
    mounts = (ServiceMount("bind", str(folder), "/fix", read_only=True),)
    return StartupText(words, "/", ComposeService("a", Place(Path()), {}, {}, mounts, {}, ()))


def without_steps(text):
    steps = {each.number for each in text.commands() if each.role is not Role.SERVER}
    return [word for group in text.without(steps) for word in group]


@pytest.mark.parametrize(
    ("written", "left"),
    [
        ("/fix/a.sh && exec app", "exec app"),
        ("cd /é; sh a.sh; sh b.sh; app; echo ended", "cd /é; app; echo ended"),
        (
            "set -e\n  bash /fix/a.sh || exit 1\napp 2>&1 | tee log\n",
            "set -e\napp 2>&1 | tee log\n",
        ),
        ("sh a.sh && sh b.sh && app > log 2>&1", "app > log 2>&1"),
        ("sh a.sh > log 2>&1 && app", "app"),
        ("sed -i s/a/b/ c | tee log\nvllm serve &\nwait", "vllm serve &\nwait"),
        ("(cd /a && patch -p1 < b); exec app", "exec app"),
        ("python3 - <<E\nprint()\nE\nexec app", "exec app"),
        ('for f in /fix/*.sh; do echo "$f"; sh "$f"; done; exec app', "exec app"),
        ('if [ "$A" ]; then sh a.sh; fi; app', 'if [ "$A" ]; then :; fi; app'),
        ("sh a.sh; if [ $A ]; then app; else app -b; fi", "if [ $A ]; then app; else app -b; fi"),
        ("main() { sh a.sh; app; }; main", "main() { :; app; }; main"),
        ("echo a >> /etc/b; sleep infinity", "sleep infinity"),
        (
            ". /opt/vars.sh; nvidia-smi; exec >log; app",
            ". /opt/vars.sh; nvidia-smi; exec >log; app",
        ),
    ],
)
def test_the_commands_before_the_server_can_be_taken_out(tmp_path, written, left):
    text = startup(tmp_path, "/entrypoint.sh", "bash", "-lc", written)

    assert without_steps(text) == ["/entrypoint.sh", "bash", "-lc", left]


@pytest.mark.parametrize(
    ("words", "left"),
    [
        (
            ["/fix/start.sh", "app"],
            ["bash", "-c", '#!/usr/bin/env bash\nexec "$@"\n', "/fix/start.sh", "app"],
        ),
        (
            ["sh", "-c", "exec bash /fix/start.sh app"],
            ["sh", "-c", "exec bash -c '#!/usr/bin/env bash\nexec \"$@\"\n' /fix/start.sh app"],
        ),
    ],
)
def test_a_mounted_script_that_starts_the_server_is_looked_into(tmp_path, words, left):
    (tmp_path / "start.sh").write_bytes(b'#!/usr/bin/env bash\r\nsh /fix/a.sh\r\nexec "$@"\r\n')

    assert without_steps(startup(tmp_path, *words)) == left
