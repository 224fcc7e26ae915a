import pytest

from topstitch.tracking.links import parse_link
from topstitch.tracking.tags import later_tags

NOISE = ["latest", "nightly", "nightly-5c7c09af8", "sha256-0a1b.sig", "20260102"]


@pytest.mark.parametrize(
    ("current", "later", "others"),
    [
        (
            "0.26.0-b2",
            ["0.26.0-b2.1", "0.26.0-b3", "0.26.0-b10", "0.27.0-b1", "0.100.0-b1"],
            ["1.4", "0.26.0-b1", "0.9.0-b7", "0.27.0-b1-nightly", "0.27.0-dev3", "0.27.0"],
        ),
        (
            "v0.25.1",
            ["v0.25.1.post1", "v0.25.1.1", "v0.26.0", "v1.0.0"],
            ["v0.26.0rc1", "v0.26.0-cu129", "v0.27", "v0.25.0", "0.27.0", "v0.26.0-20260101"],
        ),
        ("v0.5.1-cu126", ["v0.5.1.post3-cu126", "v0.5.2-cu126"], ["v0.5.2", "v0.5.2-cu129"]),
        ("v0.5.1-b200", ["v0.5.2-b200"], ["v0.5.2"]),
        ("v1.0.0rc1", ["v1.0.0rc2", "v1.0.0", "v1.1.0rc1"], ["v1.0.0b3", "v1.1.0.dev1"]),
        ("25.09-py3", ["25.10-py3", "26.01-py3"], ["25.10-py3-igpu", "25.08-py3"]),
        ("server-b999", ["server-b1000"], ["server-cuda-b1001", "full-b1002"]),
        ("1", ["2", "10"], ["1.0"]),
        ("latest", [], ["1.0"]),
    ],
)
def test_later_releases_of_a_family(current, later, others):
    assert later_tags(current, sorted([current, *later, *others, *NOISE])) == later


def test_a_pattern_replaces_the_family_and_must_match_whole_tags():
    tags = ["v1.0-cu126", "v1.1-cu130", "v1.1-cu129", "v1.2-cu130-dev", "v0.9-cu130"]
    assert later_tags("v1.0-cu126", tags, r"v[\d.]+-cu\d+") == ["v1.1-cu129", "v1.1-cu130"]


def test_the_version_group_decides_the_order():
    tags = ["rocm7.0_vllm_0.9.0", "rocm6.4_vllm_0.12.0", "rocm7.0_vllm_0.11.0"]
    later = later_tags("rocm6.4_vllm_0.10.1", tags, r"rocm.*_vllm_(?P<version>.*)")
    assert later == ["rocm7.0_vllm_0.11.0", "rocm6.4_vllm_0.12.0"]


@pytest.mark.parametrize(
    ("text", "page"),
    [
        ("https://github.com/a/b/issues/699#issuecomment-1", "https://github.com/a/b/issues/699"),
        (" <http://www.GitHub.com/a/b/pull/7/files?w=1> ", "https://github.com/a/b/pull/7"),
        ("github.com/a/b.js/pull/7.diff", "https://github.com/a/b.js/pull/7"),
        ("https://me:pw@github.com/a/b/pull/7/", "https://github.com/a/b/pull/7"),
        ("a/b#12", "https://github.com/a/b/issues/12"),
        ("https://github.com/a/b/pull/7/commits/ABCDEF1", "https://github.com/a/b/commit/abcdef1"),
        ("https://git.test/a/b/c/-/commit/abcdef1", "https://git.test/a/b/c/-/commit/abcdef1"),
    ],
)
def test_links_as_people_paste_them(text, page):
    assert parse_link(text).url == page


def test_a_merge_request_names_its_repository_and_ref():
    link = parse_link("https://git.test/a/b/c/-/merge_requests/3/diffs")
    assert link.clone_url == "https://git.test/a/b/c.git"
    assert link.head_ref == "refs/merge-requests/3/head"


@pytest.mark.parametrize(
    "text",
    ["", "see the mail", "https://github.com/a/b", "https://[x/a/b/pull/1", "x.io/a/../pull/1"],
)
def test_other_text_is_no_link(text):
    assert parse_link(text) is None
