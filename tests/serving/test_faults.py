"""Telling broken answers from sound ones, and what a sample shows."""

import pytest

from topstitch.serving.checks.faults import FaultKind, text_fault
from topstitch.serving.checks.significance import chance_of_so_much_worse, fault_rate_bound

EMPTY, LOOP, RUN = FaultKind.EMPTY, FaultKind.LOOP, FaultKind.RUN
TABLE = "| Name | Size |\n|" + "-" * 40 + "|" + "-" * 30 + ":|\n| a" + " " * 38 + "| 1 |"


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", EMPTY),
        (" \n\t", EMPTY),
        ("!!!!", RUN),
        ("-" * 40, RUN),
        ("The tide is" + "!" * 20, RUN),
        ("The tide is " + "-" * 60, RUN),
        ("The tide is " + "." * 60, RUN),
        ("The tide.\n" + "!" * 30 + "\nIt turns.", RUN),
        ("**** The tide is " + "*" * 200, RUN),
        ("Title\n" + "=" * 400, RUN),
        ("```\nx = 1" + "!" * 30 + "\n```", RUN),
        ("| a | " + "z" * 30 + " |", RUN),
        ("答案是" + "的" * 30, RUN),
        ("It is 1" + "0" * 60, RUN),
        ("Well" + "\n" * 40, RUN),
        ("It is " + "the " * 12, LOOP),
        ("Bees are busy. " + "They make honey for the winter months. " * 3, LOOP),
        ("我不知道。" * 10, LOOP),
        ("```\n" + "print('again')\n" * 20, LOOP),
        ("".join(f"{index}. Keep the lamp clean.\n" for index in range(29)), LOOP),
        ("```\n" + "[0, 0, 0, 0],\n" * 50, LOOP),
        ("".join(f"word{index} " for index in range(9000)) + "ha " * 30, LOOP),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_broken_answers_are_flagged(text, fault):
    assert text_fault(text) == fault


@pytest.mark.parametrize(
    "text",
    [
        "Yes.",
        "42",
        "👍",
        "No, no, no! Wait...",
        TABLE,
        "Sizes:\n" + "| --- " * 12 + "|\n" + "| N/A " * 12 + "|",
        "Results\n" + "=" * 72 + "\nAll fine.\n" + "-" * 72,
        "=" * 30 + " Results " + "=" * 30 + "\nAll fine.",
        "Plan\n┌" + "─" * 50 + "┐\n│ box │\n└" + "─" * 50 + "┘",
        "Grid\n+" + "-" * 20 + "+" + "-" * 20 + "+",
        "```python\n# " + "-" * 30 + " setup " + "-" * 30 + "\nprint('" + "=" * 40 + "')\n```",
        "/" + "*" * 60 + "\n * A header\n " + "*" * 60 + "/",
        "```\nrow = [" + "0, " * 30 + "]\n```",
        "```\nboard = [\n" + ("    [" + "None, " * 7 + "None],\n") * 8 + "]\n```",
        "".join(f"{index}. True\n" for index in range(12)),
        "Chapter 1 " + "." * 40 + " 5",
        "".join(f"Then run this:\n```\nstep {index}\n```\n" for index in range(8)),
        "Name: " + "_" * 30,
        "A mole is about 602200000000000000000000 things.",
        "\n".join(f"{index}. Multiply by two to get {2**index}." for index in range(12)),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_ruled_lines_and_other_sound_answers_are_not(text):
    assert text_fault(text) is None


@pytest.mark.parametrize(
    ("faults", "total", "bound"),
    [(0, 450, 1 - 0.05 ** (1 / 450)), (0, 1, 0.95), (1, 10, 0.39416), (5, 100, 0.10225), (3, 3, 1)],
)
def test_upper_bound_matches_the_tables(faults, total, bound):
    assert fault_rate_bound(faults, total) == pytest.approx(bound, abs=1e-5)


def test_one_fault_in_five_hundred_takes_about_1500_requests_to_rule_out():
    assert fault_rate_bound(0, 1490) > 0.002 > fault_rate_bound(0, 1500)


@pytest.mark.parametrize(
    ("worse", "better", "chance"), [(0, 0, 1), (5, 0, 1 / 32), (8, 2, 56 / 1024), (0, 9, 1)]
)
def test_paired_test_is_the_exact_binomial_tail(worse, better, chance):
    assert chance_of_so_much_worse(worse, better) == pytest.approx(chance)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        *(
            (words.replace(" ", "Ġ"), FaultKind.UNDECODED)
            for words in ("Маяк ведёт корабли домой", "यह एक दीपक है", "HELLO WORLD AGAIN")
        ),
        *(
            (f"It guides ships.{token}", FaultKind.SPECIAL_TOKEN)
            for token in (
                *("[EOS]", "<EOS_TOKEN>", "<eod>", "[unused10]", "◁think▷"),
                *("<role>HUMAN</role>", "assistantfinalYes"),
            )
        ),
        *(
            (text, FaultKind.INVENTED_TURN)
            for text in (
                "灯塔指引船只。\n用户\uff1a谢谢\n助手\uff1a不客气",
                "It guides ships.\nuser: thanks\nassistant: welcome",
                "It guides ships.\n**User:** thanks\n**Assistant:** welcome",
                "Он светит.\nПользователь: спасибо\nАссистент: пожалуйста",  # noqa: RUF001
                "It guides the ships home\nUser: thanks\nAssistant: welcome",
            )
        ),
        ("Hello Привет 你好 مرحبا नमस्ते Γειά שלום สวัสดี\nThanks 谢谢 Спасибо धन्यवाद شكرا תודה", None),
        ("IL-WIĊĊ U L-ĦEĠĠA TA' ĠORĠ", None),
        ("```\n" + "0 0 0 0 0 0 0 0 0 0 0 0\n" * 12 + "```", None),
        ("```\n" + ("+---" * 8 + "+\n" + "|   " * 8 + "|\n") * 8 + "```", None),
        ("```\n" + "0 0 0 0 0 0 0 0 0 0 0 0\n" * 50, LOOP),
        ("Progress: " + "█" * 24 + "░" * 16 + " 60%", None),
        ("Progress: " + "█" * 200, RUN),
        ("Log in with these.\nuser: admin\nport: 22", None),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_other_scripts_formats_and_drawings(text, fault):
    assert text_fault(text) == fault
