"""The part of GitHub's REST API that is about issues and pull requests, on loopback."""

import hashlib
import json
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FakeGitHub:
    def __init__(self):
        self.url = None
        self.requests = []  # (path, headers, status)
        self.faults = []  # (status, headers, body), each answered once, before anything else
        self.remaining = 60
        self.token = None  # The only one that is valid.
        self._pages = {}

    def issue(self, number, state="open", reason=None, project="acme/server", **fields):
        link = f"https://github.com/{project}/issues/{number}"
        body = {"title": f"Bug {number}", "state": state, "state_reason": reason, "html_url": link}
        self._pages[f"/repos/{project}/issues/{number}"] = (200, {}, {**body, **fields})
        return link

    def pull(self, number, state="open", merged=None, project="acme/server", **fields):
        """`merged` is the commit that it was merged as."""
        link = f"https://github.com/{project}/pull/{number}"
        state = "closed" if merged else state
        self.issue(number, state, project=project, html_url=link, pull_request={})
        body = {
            "title": f"Fix {number}",
            "state": state,
            "html_url": link,
            "merged": bool(merged),
            "merge_commit_sha": merged or "f" * 40,  # Before that, a trial merge.
            "base": {"repo": {"clone_url": f"https://github.com/{project}.git"}},
        }
        self._pages[f"/repos/{project}/pulls/{number}"] = (200, {}, {**body, **fields})
        return link

    def move(self, old, new):
        """Both as OWNER/NAME/issues/N or OWNER/NAME/pulls/N."""
        self._pages[f"/repos/{old}"] = (301, {"Location": f"{self.url}/repos/{new}"}, {})
        return f"https://github.com/{old}"

    def delete(self, number, project="acme/server"):
        self._pages[f"/repos/{project}/issues/{number}"] = (410, {}, {"message": "Deleted"})
        return f"https://github.com/{project}/issues/{number}"

    def answer(self, path, headers):
        if self.faults:
            return self.faults.pop(0)
        if headers["Authorization"] not in (None, f"Bearer {self.token}"):
            return 401, {}, {"message": "Bad credentials"}
        status, extra, body = self._pages.get(path, (404, {}, {"message": "Not Found"}))
        if headers["X-GitHub-Api-Version"] != "2022-11-28":
            body = {key: value for key, value in body.items() if key != "merge_commit_sha"}
        etag = f'W/"{hashlib.sha256(json.dumps(body).encode()).hexdigest()}"'
        if status == 200 and headers["If-None-Match"] == etag:
            return 304, {"ETag": etag}, b""
        if self.remaining == 0:
            limit = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 1800}
            return 403, limit, {"message": "API rate limit exceeded"}
        self.remaining -= 1
        return status, {"ETag": etag, "X-RateLimit-Remaining": self.remaining, **extra}, body


@contextmanager
def running_github(monkeypatch):
    github = FakeGitHub()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = re.sub("^/api/v3", "", self.path)
            status, headers, body = github.answer(path, self.headers)
            github.requests.append((self.path, self.headers, status))
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(data), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        github.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("GITHUB_API_URL", github.url)
        monkeypatch.delenv("GITHUB_SERVER_URL", raising=False)
        try:
            yield github
        finally:
            server.shutdown()
