import random

import pytest

from tests.support.edits import Files, diff_edit, unified

F = "app/a.txt"
BLOCK = " 1\n 2\n 3\n old\n 4\n 5\n 6\n"
DONE = BLOCK.replace("old", "new")


def outcome_of(before, after, source, context=3, heading=""):
    files = Files({"app/__init__.py": "", F: source})
    diff = unified({F: before}, {F: after}, context).replace(" @@\n", f" @@ {heading}\n")
    return files.apply(diff_edit(diff)), files[F].decode()


def test_twin_blocks_are_told_apart_by_the_stated_line():
    before, after = BLOCK + BLOCK, BLOCK + DONE
    assert outcome_of(before, after, before)[1] == after
    outcome, text = outcome_of(before, after, after)
    assert (outcome.state, text) == ("present", after)


def test_twin_blocks_that_moved_are_refused():
    outcome, _ = outcome_of(BLOCK + BLOCK, BLOCK + DONE, "top\n" + BLOCK + BLOCK)
    assert outcome.state == "conflict"
    assert "fits in 2 places (lines 2, 9)" in outcome.notes[0]


def test_twin_blocks_are_told_apart_by_a_neighbouring_hunk():
    before, after = f"a\nb\nc\n{BLOCK}{BLOCK}", f"a\nB\nc\n{BLOCK}{DONE}"
    assert outcome_of(before, after, "top\n" + before)[1] == "top\n" + after


def test_twin_blocks_are_told_apart_by_their_heading():
    before, after = f"A:\n{BLOCK}B:\n{BLOCK}", f"A:\n{BLOCK}B:\n{DONE}"
    assert outcome_of(before, after, "\n" + before, heading="B:")[1] == "\n" + after
    # Here the wrong twin has slid to the very line that the hunk states.
    assert outcome_of(before, after, "\n" * 8 + before, heading="B:")[0].state == "conflict"


@pytest.mark.parametrize(
    ("before", "after", "source", "state"),
    [
        ("a\nb\n", "a\nb\nc\n", "a\nb\nc\n", "present"),
        ("a\nb\n", "a\nb\nc\n", "a\nb\nc\nd\n", "present"),
        ("a\nb\n", "a\nb\nc\n", "a\nb\nd\n", "conflict"),
        ("a\nb\nc\n", "a\nb\n", "a\nb\nC\n", "conflict"),
        ("c\na\nb\n", "a\nb\n", "C\na\nb\n", "conflict"),
        ("a\nb\n", "a\nb", "a\nb\nc\n", "conflict"),
        ("a\nb", "a\nb\n", "a\nb", "applied"),
        ("a\nb\n", "a\nc\n", "a\r\nb\r\n", "applied"),
        ("a\nb\n", "a\nc\n", "", "conflict"),
        ("a\n b\n", "a\n c\n", "a\n\tb\n", "conflict"),
    ],
)
def test_edges_of_the_file(before, after, source, state):
    assert outcome_of(before, after, source)[0].state == state


def test_hunks_without_context_prove_little():
    assert "no context" in outcome_of("a\nb\n", "a\nx\nb\n", "q\na\nb\n", context=0)[0].notes[0]
    assert outcome_of("a\nb\n", "a\nx\n", "x\na\nB\n", context=0)[0].state == "conflict"


def test_random_diffs_of_repetitive_text_never_give_other_bytes():
    rng = random.Random(2)
    states = []
    for _ in range(100):
        words = [f"{number}\n" for number in range(rng.choice([3, 6, 40]))]
        old = rng.choices(words, k=rng.randint(1, 40))
        new = list(old)
        for _ in range(rng.randint(1, 4)):
            at = rng.randint(0, len(new))
            new[at : at + rng.randint(0, 2)] = rng.choices(words, k=rng.randint(0, 3))
        before, after = "".join(old), "".join(new)
        if before != after:
            for source in (before, after):
                outcome, text = outcome_of(before, after, source)
                assert text == (after if outcome.state.is_fine else source), (before, after)
                states.append(outcome.state)
    assert states.count("conflict") < len(states) / 50


@pytest.mark.parametrize("twin", [BLOCK, DONE])
def test_hunk_does_not_land_in_a_twin_when_its_own_class_has_changed(twin):
    before, after = f"class B:\n{BLOCK}", f"class B:\n{DONE}"
    changed = f"class A:\n{twin}class B(Base):\n{BLOCK.replace('old', 'other')}"
    outcome, _ = outcome_of(before, after, changed, heading="class B:")
    assert outcome.state == "conflict"
    assert "fits only at line 2, outside `class B:`" in outcome.notes[0]
    renamed = f"class C:\n{twin}"
    assert outcome_of(before, after, renamed, heading="class B:")[1] == f"class C:\n{DONE}"


def test_diff_that_splits_a_class_is_present_afterwards():
    gap = "".join(f" gap {number}\n" for number in range(8))
    before, after = f"class A:\n{gap}{BLOCK}", f"class A:\nclass B:\n{gap}{DONE}"
    assert outcome_of(before, after, after, heading="class A:")[0].state == "present"
