"""Secrets in output that arrives in chunks."""

import pytest

from topstitch.secrets import masked_stream


@pytest.mark.parametrize("size", range(1, 12))
def test_a_secret_is_masked_wherever_chunks_divide_it(size):
    text = "a hush-hush b hush-hush-more c abab d hush"
    chunks = [text[start : start + size] for start in range(0, len(text), size)]
    printed = "".join(masked_stream(chunks, ["hush-hush", "hush-hush-more", "abab"]))
    assert printed == "a *** b *** c *** d hush"


def test_only_what_could_begin_a_secret_waits():
    assert next(masked_stream(iter(["ready hu", "sh"]), ["hush"])) == "ready "
