import random
from itertools import pairwise
from unittest.mock import create_autospec

import pytest

from tests.support.edits import Files, diff_edit, unified
from topstitch.edits.diff.edit import Diff
from topstitch.edits.remove_call import RemoveCall
from topstitch.edits.replace import Replace
from topstitch.git import ScratchGit

F = "app/a.py"
PACKAGE = {"app/__init__.py": ""}


def steps(versions):
    return [diff_edit(unified(old, new)) for old, new in pairwise(versions)]


def states(outcomes):
    return [outcome.state for outcome in outcomes]


def random_history(rng, length):
    versions = [{F: "".join(f"a{number}\n" for number in range(12))}]
    for step in range(length):
        files = dict(versions[-1])
        name = rng.choice([*files, *files, f"app/new{step}.py"])
        lines = files.get(name, "").splitlines(keepends=True)
        at = rng.randint(0, len(lines))
        lines[at : at + rng.randint(0, 2)] = [f"s{step}_{n}\n" for n in range(rng.randint(1, 3))]
        versions.append({**files, name: "".join(lines)})
    return versions


@pytest.mark.parametrize("seed", range(12))
def test_base_may_hold_any_first_part_of_a_stack(seed):
    versions = random_history(random.Random(seed), 6)
    for held, version in enumerate(versions):
        files = Files({**PACKAGE, **version})
        assert states(files.stack(*steps(versions))) == ["present"] * held + ["applied"] * (
            6 - held
        )
        assert {name: files[name].decode() for name in versions[-1]} == versions[-1]


def test_held_patches_behind_one_that_is_not_held():
    gap = "pass\n" * 9
    versions = [{F: f"{top}\n{gap}{end}\n"} for top, end in ("ax", "bx", "by", "bz")]
    files = Files({**PACKAGE, F: f"a\n{gap}z\n"})
    assert states(files.stack(*steps(versions))) == ["applied", "present", "present"]
    assert files[F].decode() == versions[-1][F]


def test_patch_that_takes_back_part_of_an_earlier_one_is_still_needed():
    gap = "pass\n" * 9
    versions = [{F: f"{top}\n{gap}{end}\n"} for top, end in ("ax", "by", "ay")]
    files = Files({**PACKAGE, **versions[0]})
    assert states(files.stack(*steps(versions))) == ["applied", "applied"]
    assert files[F].decode() == versions[-1][F]


def test_kinds_of_edit_stack_on_each_other():
    patches = [
        Replace(F, "start()\n", "start()\nwarm(1)\n"),
        diff_edit(unified({F: "start()\nwarm(1)\nend()\n"}, {F: "start()\nwarm(2)\nend()\n"})),
        Replace(F, "warm(2)", "warm(3)"),
    ]
    files = Files({**PACKAGE, F: "start()\nend()\n"})
    for state in ("applied", "present"):
        assert states(files.stack(*patches)) == [state] * 3
        assert files[F] == b"start()\nwarm(3)\nend()\n"


def test_file_that_a_later_patch_deletes():
    patches = steps([{F: "a\n"}, {F: "b\n"}, {}])
    files = Files({**PACKAGE, F: "a\n"})
    for state in ("applied", "present"):
        assert states(files.stack(*patches)) == [state] * 2
        assert files[F] is None


@pytest.mark.parametrize(
    ("second", "state"),
    [
        (RemoveCall(F, "gone"), "conflict"),
        (Replace(F, "absent", "other"), "conflict"),
        (Replace("app/b.py", "one", "two"), "missing"),
    ],
)
def test_all_edits_of_a_patch_apply_or_none(second, state):
    files = Files({**PACKAGE, F: "one()\n"})
    assert files.apply(Replace(F, "one", "two"), second).state == state
    assert files[F] == b"one()\n"


def test_work_is_linear_and_git_starts_once(monkeypatch):
    git = create_autospec(ScratchGit.run, side_effect=ScratchGit.run)
    resolve = create_autospec(Diff.resolve, side_effect=Diff.resolve)
    monkeypatch.setattr(ScratchGit, "run", git)
    monkeypatch.setattr(Diff, "resolve", resolve)
    versions = random_history(random.Random(0), 100)
    outcomes = Files({**PACKAGE, **versions[50]}).stack(*steps(versions))
    assert states(outcomes) == ["present"] * 50 + ["applied"] * 50
    assert git.call_count == 1
    assert resolve.call_count <= 200
