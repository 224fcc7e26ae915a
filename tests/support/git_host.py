"""Real local Git repositories that stand where a host's would."""

import os
import subprocess
from pathlib import Path

_FIRST_SECOND = 1_767_225_600


class Upstream:
    """Each commit is one hour later than the one before."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._hours = 0
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("config", "uploadpack.allowFilter", "true")
        self.git("config", "uploadpack.allowAnySHA1InWant", "true")

    def git(self, *arguments):
        self._hours += 1
        env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            env[f"GIT_{role}_NAME"], env[f"GIT_{role}_EMAIL"] = "Test", "test@example.com"
            env[f"GIT_{role}_DATE"] = f"{_FIRST_SECOND + 3600 * self._hours} +0000"
        command = ["git", "-C", self.folder, *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, message, files=None, tag=None):
        for name, text in (files or {}).items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        if tag:
            self.git("tag", tag)
        return self.git("rev-parse", "HEAD")

    def pull_request(self, number, message, files=None):
        """A commit that only `refs/pull/N/head` leads to."""
        self.git("checkout", "--quiet", "--detach")
        commit = self.commit(message, files)
        self.git("update-ref", f"refs/pull/{number}/head", commit)
        self.git("checkout", "--quiet", "main")
        return commit


class GitHost:
    """Makes Git read `server`/OWNER/NAME.git from a folder, and refuse every network protocol."""

    def __init__(self, folder, monkeypatch, server="https://github.com"):
        self.folder = Path(folder)
        count = int(os.environ.get("GIT_CONFIG_COUNT", "0"))
        monkeypatch.setenv(f"GIT_CONFIG_KEY_{count}", f"url.{self.folder.as_uri()}/.insteadOf")
        monkeypatch.setenv(f"GIT_CONFIG_VALUE_{count}", f"{server}/")
        monkeypatch.setenv("GIT_CONFIG_COUNT", str(count + 1))
        monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")

    def repository(self, project):
        return Upstream(self.folder / f"{project}.git")
