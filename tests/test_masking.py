import json
from base64 import b64encode
from urllib.parse import quote_plus

import pytest

from topstitch.secrets import masked


def test_longest_secret_goes_first_and_empty_ones_are_ignored():
    assert masked("abc abcdef", ["abc", None, "", "abcdef"]) == "*** ***"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            "GET https://s3.test/blob?X-Amz-Signature=1&p failed",
            "GET https://s3.test/blob failed",
        ),
        ("https://me:hunter2@x.test/simple", "https://x.test/simple"),
        ("https://token@x.test:8443/simple", "https://x.test:8443/simple"),
        ("https://me:a@b/c@x.test/simple", "https://x.test/simple"),
        ("retries exceeded with url: /a.whl?hunter2", "retries exceeded with url: /a.whl"),
        ("https://me:hun?ter2@x.test/", "https://"),
        ("https://me:pw@x.test/?mail=a@b&sig=hunter2", "https://"),
    ],
)
def test_urls_lose_their_login_and_query(text, shown):
    assert masked(text, ()) == shown


@pytest.mark.parametrize(
    "text", ['{"error": "Did you mean x?"}', "Why? No.", "https://x.test:5000/app@sha256:0a"]
)
def test_other_text_stays(text):
    assert masked(text, ()) == text


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_secret_is_masked_in_the_encodings_that_programs_print(user):
    secret = 'hunter2/"is a"+secret'
    basic = b64encode(f"{user}:{secret}".encode()).decode()
    assert masked(f"{quote_plus(secret)} {json.dumps(secret)}", [secret]) == '*** "***"'
    assert len(masked(basic, [secret])) < len(basic) / 2
