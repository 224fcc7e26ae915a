"""A search gives the same texts with its index and without, wherever the texts are kept."""

import pytest

from topstitch.plan.findings.python.outline import has_word
from topstitch.plan.findings.python.texts import on_disk
from topstitch.plan.findings.python.word_search import WordSearch

TEXTS = {
    "joined": b"repay(bank.pay_all, my_bank.pay_)",
    "empty": b"",
    "late": b"repay = bank.pay",
    "apart": "pay(bank)  # \N{EURO SIGN}".encode(),
}


@pytest.mark.parametrize("keep", [dict, on_disk])
@pytest.mark.parametrize(
    ("phrase", "holders"),
    [("pay", ["late", "apart"]), (".pay", ["late"]), ("bank.pay", ["late"]), ("paid", [])],
)
def test_only_whole_words_are_found(keep, phrase, holders):
    search = WordSearch(keep(TEXTS.items()))

    assert search.holders(phrase) == holders
    assert list(search.by_index(phrase)) == holders
    assert [name for name, text in TEXTS.items() if has_word(text.decode(), phrase)] == holders
