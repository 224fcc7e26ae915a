"""Every line of a command counts, judged by a real shell."""

import subprocess

import pytest

from topstitch.recipe.shell import with_every_line_checked


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("false\ntrue", 1),
        ("(exit 4) && true\ntrue", 4),
        ("! echo é | grep -q é  # must be absent\ntrue", 1),
        ("! echo bug > /dev/null\ntrue", 1),
        ("true &&\n  false &&\n  true\ntrue", 1),
        ("! false\ntrue && true\nfalse || true", 0),
        ("if ! false\nthen true\nfi\ntrue", 0),
        ("true && cat <<END\n! false && x\nEND\ntrue", 0),
        ("test \"$(echo 'a && b\n! c' | wc -w)\" = 5\ntrue", 0),
        ("true && sleep 0 &\nwait", 0),
        ("set +e\nfalse && true\ntest $? = 1", 0),
    ],
)
def test_the_first_failing_line_ends_the_script(script, code):
    done = subprocess.run(["sh", "-ec", with_every_line_checked(script)], capture_output=True)
    assert (done.returncode, done.stderr) == (code, b"")
