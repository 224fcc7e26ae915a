"""A failure that nothing handles ends a script, and sound scripts pass, in three real shells."""

import subprocess

import pytest

from tests.support.tools import tool
from topstitch.recipe.shell import with_failures_checked

SHELLS = {"dash": [], "bash": [], "busybox": ["sh"]}

FAILING = [
    ("false\ntrue", 1),
    ("false; true", 1),
    ("(exit 4) && true\ntrue", 4),
    ("! echo é | grep -q é  # must be absent\ntrue", 1),
    ("! echo bug > /dev/null\ntrue", 1),
    ("true &&\n  false &&\n  true\ntrue", 1),
    ("for word in bug fine; do\n  ! echo $word | grep -q bug\ndone", 1),
    ("for word in bug fine; do ! echo $word | grep -q bug; done", 1),
    ("if true; then\n  false && echo\n  true\nfi", 1),
    ("if false; then :; elif true; then test -f absent && echo; fi; true", 1),
    ("if false; then :; else ! true; fi; true", 1),
    ("echo a | while read -r word; do ! true; true; done", 1),
    ("case a in a) ! true ;; esac\ntrue", 1),
    ("check() { ! true; true; }\ncheck", 1),
    ("true && { false; true; }\ntrue", 1),
    ("false | cat", 1),
    ("false | head -n 1", 1),
    ("echo a | (cat; exit 5) | cat\ntrue", 5),
    ("true && (exit 3) 2>&1 | tee log && true", 3),
    ("(exit 3) | tee log || exit 6", 6),
    ("(echo ok; exit 3) | grep ok", 3),
    ("(echo note; exit 3) 2>&1 | grep -v warning", 3),
    ("echo a | grep b | tee log", 1),
    ("for a in 1 2; do test $a = 2; done | cat", 1),
    ("sh <<END | cat\nexit 7\nEND\ntrue", 7),
    ("! grep -q bug <<END\nbug\nEND\ntrue", 1),
    ("set +e\nfalse\nset -e\n! true\ntrue", 1),
    ("echo false > vars; . ./vars; true", 1),
]
SOUND = [
    ("! false\ntrue && true\nfalse || true", ""),
    ("if ! false\nthen echo a\nfi\ntrue", "a\n"),
    ("if true && false; then exit 1; fi; while ! true; do :; done; echo a", "a\n"),
    ("true && cat <<END\n! false && x | y\nEND\ntrue", "! false && x | y\n"),
    ("cat <<END | tr a b && echo c\na\nEND\necho d", "b\nc\nd\n"),
    ("test \"$(echo 'a && b\n! c' | wc -w)\" = 5\ntrue", ""),
    ("false && sleep 0 &\nwait", ""),
    ("set +e\nfalse && true\nfalse | cat", ""),
    ("(exit 3); test $? = 3", ""),
    ('false | cat\nstatus=$?\necho "$status"', "0\n"),
    ("for a in 1 2; do [ $a = 1 ] && continue; echo $a; done", "2\n"),
    ("echo fine | grep -q bug && { echo found; exit 1; }\necho a", "a\n"),
    ("[ -e absent ] && rm absent\n[ -n '' ] && FLAG=1\necho a", "a\n"),
    ("is_a() { [ $1 = a ] && [ -n $1 ]; }\nif is_a b; then exit 1; fi\n! is_a b\necho a", "a\n"),
    ("yes | head -n 1", "y\n"),
    ("(trap '' PIPE; while echo a 2>&-; do :; done; exit 1) | grep -q a", ""),
    ("(echo no such module >&2; exit 1) 2>&1 | grep -c 'no such'", "1\n"),
    ("echo a | grep b | wc -l", "0\n"),
    ("! (echo a; exit 1) | grep -q b", ""),
    ("mkdir d && cd d && echo a 2>&1 | cat > f && cat ../d/f", "a\n"),
    ("echo a |\n  # a note\n  cat \\\n  | cat", "a\n"),
    ("if true; then\n  echo a | cat | cat -\nelse\n  echo b 1>&2\nfi", "a\n"),
    ("echo a | cat | cat\necho b\necho c > f\ncat f", "a\nb\nc\n"),
    ("exec 9>&1; echo a | cat >&9", "a\n"),
    ("printf 'false\\nA=1\\n' > vars; . ./vars; echo $A", "1\n"),
    ("echo '#;|' é | cat # a | b", "#;| é\n"),
]


def run(shell, script, folder):
    command = [tool(shell), *SHELLS[shell], "-c", with_failures_checked(script)]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder, timeout=60)


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(("script", "code"), FAILING)
def test_the_first_failure_ends_the_script(shell, script, code, tmp_path):
    done = run(shell, script, tmp_path)
    assert (done.returncode, done.stderr) == (code, "")


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(("script", "output"), SOUND)
def test_a_sound_script_passes_with_its_output(shell, script, output, tmp_path):
    done = run(shell, script, tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, output, "")


@pytest.mark.parametrize("script", ["make", "apt-get update && apt-get install -y numactl"])
def test_a_script_that_hides_no_failure_stays_as_it_is(script):
    assert with_failures_checked(script) == script
