"""The cached clone, on real repositories."""

import base64
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from topstitch.errors import InputError, NotFoundError, OutsideError
from topstitch.tracking.clone import Clone

URL = "https://github.com/acme/server.git"


def test_every_kind_of_name_is_fetched(upstream):
    start = upstream.git("rev-parse", "HEAD")
    proposed = upstream.pull_request(7, "Fix", {"a.py": "two\n"})
    for name in ("main", "HEAD", "v1.0", start, start[:8]):
        assert Clone(URL).fetch(name) == start
    for name in (proposed[:10], "refs/pull/7/head", proposed):
        assert Clone(URL).fetch(name) == proposed


def test_file_contents_come_only_when_they_are_read(upstream):
    clone = Clone(URL)
    commit = clone.fetch("main")
    assert "?" in clone.git("rev-list", "--objects", "--missing=print", commit)
    assert clone.git_bytes("show", f"{commit}:a.py") == b"one\n"


def test_a_rewritten_pull_request_is_fetched_again(upstream):
    upstream.pull_request(7, "First try")
    Clone(URL).fetch("refs/pull/7/head")
    second = upstream.pull_request(7, "Second try")
    assert Clone(URL).fetch("refs/pull/7/head") == second


def test_a_known_commit_needs_no_network(upstream):
    commit = upstream.git("rev-parse", "HEAD")
    Clone(URL).fetch(commit)
    upstream.folder.rename(upstream.folder.with_name("away"))
    assert Clone(URL).fetch(commit) == commit
    with pytest.raises(OutsideError, match="git fetch failed"):
        Clone(URL).fetch("main")


@pytest.mark.parametrize("name", ["refs/pull/8/head", "a" * 40, "abcdef1"])
def test_an_unknown_name_is_not_found(upstream, name):
    with pytest.raises(NotFoundError):
        Clone(URL).fetch(name)


@pytest.mark.parametrize("name", ["--all", "a:b", "refs/*", "a b", ""])
def test_what_is_no_ref_is_refused(upstream, name):
    with pytest.raises(InputError, match="not a Git ref"):
        Clone(URL).fetch(name)


def test_a_password_in_the_url_is_refused_and_not_repeated():
    with pytest.raises(InputError) as raised:
        Clone("https://me:hunter2@127.0.0.1/a.git")
    assert "hunter2" not in str(raised.value)


def test_processes_share_one_clone(upstream):
    program = f"from topstitch.tracking.clone import Clone; print(Clone({URL!r}).fetch('main'))"
    command = [sys.executable, "-c", program]
    running = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    printed = [process.communicate()[0].strip() for process in running]
    assert printed == [upstream.git("rev-parse", "HEAD")] * 3


def test_a_lock_left_by_a_killed_git_does_not_block(upstream):
    clone = Clone(URL)
    clone.update()
    (clone.folder / "refs/heads/main.lock").touch()
    later = upstream.commit("Later")
    Clone(URL).update()
    assert clone.git("rev-parse", "main") == later


@pytest.fixture
def private_host():
    """Answers 401 to everything, and records the credentials that it is sent."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if sent := self.headers["Authorization"]:
                seen.append(base64.b64decode(sent.split()[1]).decode())
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", seen
        server.shutdown()


def test_no_password_is_asked_for_and_the_token_stays_with_github(
    private_host, tmp_path, monkeypatch
):
    server, seen = private_host
    askpass = tmp_path / "askpass"
    askpass.write_text("#!/bin/sh\necho typed\n")
    askpass.chmod(0o755)
    monkeypatch.setenv("GIT_ASKPASS", str(askpass))
    monkeypatch.setenv("GITHUB_TOKEN", "s3cret")
    with pytest.raises(OutsideError, match="prompts disabled"):
        Clone(f"{server}/a/b.git").fetch("main")
    assert seen == []

    monkeypatch.setenv("GITHUB_SERVER_URL", server)
    clone = Clone(f"{server}/a/b.git")
    with pytest.raises(OutsideError) as raised:
        clone.fetch("main")
    assert set(seen) == {"x-access-token:s3cret"}
    assert "s3cret" not in str(raised.value) + (clone.folder / "config").read_text()
