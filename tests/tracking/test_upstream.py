"""Links followed through GitHub on loopback and real Git repositories."""

from pathlib import Path

import pytest

from tests.support.git_host import GitHost
from tests.support.github import running_github
from tests.support.registry import free_port
from topstitch.progress import SILENT
from topstitch.recipe.patch import Origin, Patch
from topstitch.store.cache import Cache
from topstitch.tracking import github as client
from topstitch.tracking.links import parse_link
from topstitch.tracking.tracker import Tracker


def follow(*links, origin=None):
    return Tracker(Cache.default(), SILENT).follow(
        Patch("fix", Path("fix"), (), upstream=links, origin=origin)
    )


def states(*links):
    return [status.state for status in follow(*links)]


def commit_link(commit):
    return f"https://github.com/acme/server/commit/{commit}"


@pytest.fixture
def waits(monkeypatch):
    seconds = []
    monkeypatch.setattr(client.time, "sleep", seconds.append)
    return seconds


def test_every_state_of_an_issue_or_pull_request(github):
    expected = {
        github.issue(1): "open",
        github.issue(2, reason="reopened"): "open",
        github.issue(3, "closed", "completed"): "closed",
        github.issue(4, "closed", "a reason of the future"): "closed",
        github.issue(5, "closed", "not_planned"): "not planned",
        github.issue(6, "closed", "duplicate"): "duplicate",
        github.delete(7): "gone",
        github.pull(8): "open",
        github.pull(9, "closed"): "closed unmerged",
        github.pull(10, "closed").replace("pull", "issues"): "closed unmerged",
        "https://github.com/acme/private/issues/1": "unknown",
        "see the mailing list": "unknown",
    }
    found = follow(*expected)
    assert [status.state for status in found] == list(expected.values())
    assert not any(status.commit for status in found)


def test_a_transferred_issue_says_where_it_went(github):
    new = github.issue(3, "closed", "not_planned", project="acme/kernels")
    (status,) = follow(github.move("acme/server/issues/1", "acme/kernels/issues/3"))
    assert (status.state, status.moved_to, status.note) == ("moved", new, "not planned there")


def test_a_pull_request_is_followed_into_a_renamed_repository(github, upstream):
    new = github.pull(2, merged=upstream.commit("Fix", tag="v1.1"))
    github.move("old/name/pulls/2", "acme/server/pulls/2")
    (status,) = follow(github.move("old/name/issues/2", "acme/server/issues/2"))
    assert (status.state, status.release, status.moved_to) == ("merged", "v1.1", new)


def test_a_squashed_pull_request_gets_its_release_once_there_is_one(github, upstream):
    upstream.pull_request(2, "Fix")
    fix = upstream.commit("Fix (#2)")
    link = github.pull(2, merged=fix)
    for tag in ("v1.9.0rc1", "nightly-2026.01.02", "before-refactor-2"):
        upstream.git("tag", tag)
    (status,) = follow(link)
    assert (status.state, status.commit, status.release) == ("merged", fix, None)
    assert status.note == "in no release yet"

    upstream.commit("More")
    upstream.git("tag", "--annotate", "--message=Release", "v1.9.0")
    upstream.commit("Still more", tag="v1.10.0")
    upstream.commit("Another product", tag="omni-0.1.0")
    assert follow(link)[0].release == "v1.9.0"


@pytest.mark.parametrize(("subject", "options"), [("Fix", ["-x"]), ("Fix (#2)", [])])
def test_a_cherry_pick_into_a_release_branch_counts(github, upstream, subject, options):
    fix = upstream.commit(subject, {"a.py": "two\n"})
    upstream.git("checkout", "--quiet", "--detach", "v1.0")
    upstream.git("cherry-pick", *options, fix)
    upstream.git("tag", "v1.0.1")
    upstream.git("checkout", "--quiet", "main")
    upstream.commit("More", tag="v1.1")
    assert follow(github.pull(2, merged=fix))[0].release == "v1.0.1"


@pytest.mark.parametrize("message", ["This reverts commit {}.", 'Revert "Fix (#2)" (#3)'])
def test_a_release_with_the_revert_does_not_hold_the_fix(github, upstream, message):
    fix = upstream.commit("Fix (#2)")
    revert = upstream.commit(message.format(fix), tag="v1.1")
    (status,) = follow(github.pull(2, merged=fix))
    assert (status.state, status.release, status.reverted_by) == ("merged", None, revert)


def test_a_revert_that_is_only_proposed_is_none(github, upstream):
    fix = upstream.commit("Fix", tag="v1.1")
    upstream.git("checkout", "--quiet", "-b", "revert-fix")
    upstream.commit(f"This reverts commit {fix}.")
    upstream.git("checkout", "--quiet", "main")
    (status,) = follow(commit_link(fix))
    assert (status.release, status.reverted_by) == ("v1.1", None)


def test_commits_need_only_git(github, upstream):
    proposed, merged = upstream.pull_request(2, "Proposed"), upstream.commit("Merged")
    links = map(commit_link, [proposed, merged[:9], "a" * 40])
    assert states(*links) == ["unmerged", "merged", "gone"]
    assert github.requests == []


def test_another_host_is_read_through_git(github, tmp_path, monkeypatch):
    repository = GitHost(tmp_path / "lab", monkeypatch, "https://git.test").repository("a/b/c")
    fix = repository.commit("Fix", tag="2.0.0")
    repository.git("update-ref", "refs/merge-requests/4/head", fix)
    pages = [f"commit/{fix}", "merge_requests/4", "merge_requests/5", "issues/6"]
    found = follow(*(f"https://git.test/a/b/c/-/{page}" for page in pages))
    assert [status.release for status in found] == ["2.0.0", "2.0.0", None, None]
    assert [status.state for status in found[2:]] == ["unknown", "unknown"]
    assert github.requests == []


def test_the_origin_stands_in_for_a_link_to_the_fix(github, upstream):
    origin = Origin(repository=str(upstream.folder), commit=upstream.commit("Fix", tag="v1.1"))
    assert [status.release for status in follow(github.issue(1), origin=origin)] == [None, "v1.1"]
    assert len(follow(github.pull(2), origin=origin)) == 1


def test_merged_stays_merged_when_git_cannot_be_read(github):
    (status,) = follow(github.pull(2, merged="a" * 40))
    assert (status.state, status.release, status.note) == ("merged", None, "its release is unknown")


def test_unchanged_answers_cost_no_quota_and_changes_are_seen(github):
    link = github.issue(1)
    assert states(link, f"{link}#issuecomment-5") == ["open"]
    assert states(link) == ["open"]
    github.issue(1, "closed")
    assert states(link) == ["closed"]
    assert [status for _, _, status in github.requests] == [200, 304, 200]


def test_a_damaged_cache_is_ignored(github):
    link = github.issue(1)
    follow(link)
    (saved,) = (Cache.default().root / "github").glob("*.json")
    saved.write_text("[")
    assert states(link) == ["open"]


def test_a_used_up_limit_ends_the_requests(github, waits):
    github.remaining = 1
    found = follow(*(github.issue(number) for number in (1, 2, 3)))
    assert [status.state for status in found] == ["open", "unknown", "unknown"]
    assert found[2].note == "GitHub's rate limit is used up"
    assert (len(github.requests), waits) == (2, [])


@pytest.mark.parametrize(
    ("faults", "expected", "waited"),
    [
        ([(429, {"Retry-After": 3}, {})], ["open", "open"], [3]),
        ([(403, {"Retry-After": 3}, {})] * 2, ["unknown", "unknown"], [3]),
        ([(429, {}, {})], ["unknown", "unknown"], []),
        ([(403, {}, {"message": "A secondary rate limit"})], ["unknown", "unknown"], []),
        ([(403, {}, {"message": "SAML enforcement"})], ["unknown", "open"], []),
        ([(502, {}, b"<html>")], ["open", "open"], []),
        ([(500, {}, b"")] * 2, ["unknown", "open"], []),
        ([(200, {}, b"<html>Sign in")], ["unknown", "open"], []),
        ([(200, {}, {"state": ["odd"]})], ["unknown", "open"], []),
        ([(200, {"Content-Length": 99}, b'{"state"')], ["unknown", "open"], []),
        ([(301, {"Location": "1"}, {})] * 6, ["unknown", "open"], []),
    ],
)
def test_limits_and_errors(github, waits, faults, expected, waited):
    github.faults += faults
    assert states(github.issue(1), github.issue(2)) == expected
    assert waits == waited


@pytest.mark.parametrize("address", ["http://127.0.0.1:{}", "127.0.0.1:{}"])
def test_an_unreachable_github_is_unknown_even_with_a_cached_answer(github, monkeypatch, address):
    link = github.issue(1)
    follow(link)
    monkeypatch.setenv("GITHUB_API_URL", address.format(free_port()))
    assert states(link) == ["unknown"]


def test_the_token_is_sent_and_never_stored_or_redirected(github, monkeypatch):
    github.token = "s3cret"
    with running_github(monkeypatch) as other:
        monkeypatch.setenv("GITHUB_API_URL", f"{github.url}/api/v3/")
        monkeypatch.setenv("GITHUB_TOKEN", "s3cret\n")
        github.faults.append((301, {"Location": f"{other.url}/repos/a/b/issues/1"}, {}))
        assert states(github.issue(1), github.issue(2)) == ["unknown", "open"]
        assert other.requests == []
    assert {headers["Authorization"] for _, headers, _ in github.requests} == {"Bearer s3cret"}
    (saved,) = (Cache.default().root / "github").glob("*.json")
    assert "s3cret" not in saved.read_text()


@pytest.mark.parametrize("token", ["expired", "two\nlines"])
def test_a_bad_token_is_named_but_not_shown(github, monkeypatch, token):
    monkeypatch.setenv("GITHUB_TOKEN", token)
    (status,) = follow(github.issue(1))
    assert status.state == "unknown"
    assert "token" in status.note
    assert token not in status.note


def test_an_organisation_that_refuses_the_token_is_asked_without_it(github, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "s3cret")
    github.token = "s3cret"
    github.faults.append((403, {}, {"message": "The organization has an IP allow list enabled"}))
    private = "https://github.com/acme/private/issues/3"

    public, hidden, other = follow(github.issue(1), private, github.issue(2, project="else/where"))

    assert (public.state, hidden.state, other.state) == ("open", "unknown", "open")
    assert "IP allow list" in hidden.note
    sent = [bool(headers["Authorization"]) for _, headers, _ in github.requests]
    assert sent == [True, False, False, True]


def test_an_enterprise_token_is_not_for_the_public_site(monkeypatch):
    monkeypatch.delenv("GITHUB_SERVER_URL", raising=False)
    monkeypatch.setenv("GITHUB_API_URL", "https://git.test/api/v3")
    own = client.api_for(parse_link("https://git.test/a/b/pull/1"))
    assert own == client.Api("https://git.test/api/v3", takes_token=True)
    assert not client.api_for(parse_link("https://github.com/a/b/pull/1")).takes_token
