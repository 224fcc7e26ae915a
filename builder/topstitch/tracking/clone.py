"""A cached, bare, partial clone of a Git repository. File contents are fetched when needed."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from topstitch.errors import InputError, NotFoundError, OutsideError
from topstitch.files.locks import locked
from topstitch.git import GitResult, run_git
from topstitch.progress import SILENT, Progress
from topstitch.store.cache import Cache
from topstitch.tracking.links import github_server

_FORMAT = 1
_BLOBS_AT_ONCE = 2000
_HASH = re.compile(r"[0-9a-fA-F]{7,64}")
_FULL_HASH_LENGTHS = (40, 64)
_NOT_A_REF = re.compile(r"^[-+]|[\x00-\x20\x7f:*?\[\\^~]|\.\.|@\{|^$")
_NO_SUCH_REF = re.compile(r"couldn't find remote ref|not our ref|unadvertised object")
_NEVER_PROMPT = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS": "false",
    "SSH_ASKPASS_REQUIRE": "force",
}
# The shell reads the variable, so the token is in no argument list and no file.
_TOKEN_HELPER = '!f() { echo username=x-access-token; echo "password=$GITHUB_TOKEN"; }; f'
_SETTINGS = (
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=60",
    "gc.auto=0",  # Another process may be reading.
    "maintenance.auto=false",
    f"core.hooksPath={os.devnull}",
    "log.showSignature=false",
    "color.ui=never",
)


class Clone:
    """A clone that processes can share. The user's credentials, proxies and URL rules apply."""

    def __init__(self, url: str, progress: Progress = SILENT, cache: Cache | None = None):
        if re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", url, re.IGNORECASE):
            raise InputError(
                "the repository's URL holds a user name or password",
                "Remove it, and use a Git credential helper or GITHUB_TOKEN.",
            )
        if re.search(r"^-|^\w+::|[\x00-\x1f]|^$", url):
            raise InputError(f"{url!r} is not a Git repository", "Give its URL or its folder.")
        self.url = str(Path(url).resolve()) if os.path.exists(url) else url
        name = hashlib.sha256(os.fsencode(self.url)).hexdigest()[:32]
        self.folder = (cache or Cache.default()).path("git", f"{name}.v{_FORMAT}").absolute()
        self._progress = progress
        self._fetched: set[tuple[str, ...]] = set()

    def update(self) -> None:
        """Fetch all branches and tags."""
        self._fetch("--prune", "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")

    def fetch(self, name: str) -> str:
        """Fetch a branch, tag, `HEAD`, `refs/pull/N/head` or commit, and return its full hash."""
        if _NOT_A_REF.search(name):
            raise InputError(f"{name!r} is not a Git ref", "Name a branch, a tag or a commit.")
        is_hash = bool(_HASH.fullmatch(name))
        if is_hash and len(name) not in _FULL_HASH_LENGTHS:
            return self._find_abbreviated(name)
        local = f"refs/topstitch/{hashlib.sha256(os.fsencode(name)).hexdigest()}"
        if not (is_hash and self._commit(local)):
            self._fetch(f"+{name}:{local}")
        return self._commit(local) or self._refuse(name)

    def prefetch(self, revisions: Sequence[str], paths: Sequence[str]) -> None:
        """Fetch these paths' contents in batches. Git would ask for each version separately."""
        arguments = ("rev-list", "--objects", "--missing=print", *revisions, "--", *paths)
        if arguments not in self._fetched:
            missing = re.findall(r"(?m)^\?(\w+)", self.git(*arguments))
            for at in range(0, len(missing), _BLOBS_AT_ONCE):
                options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--filter=blob:none")
                fetch = ("fetch", *options, "origin", *missing[at : at + _BLOBS_AT_ONCE])
                self._run("-c", "fetch.negotiationAlgorithm=noop", *fetch)
            self._fetched.add(arguments)

    def git(self, *arguments: str) -> str:
        """Run a Git command in the clone and return its output. Raises an error if it fails."""
        return self._checked(*arguments).text

    def git_bytes(self, *arguments: str) -> bytes:
        """Run a Git command in the clone and return its output byte for byte."""
        return self._checked(*arguments).stdout

    def _checked(self, *arguments: str) -> GitResult:
        """Run Git in the clone, and raise an error with its reason if it fails."""
        result = self._run(*arguments)
        if result.status == 0:
            return result
        lines = result.stderr.splitlines() or [f"exit code {result.status}"]
        reason = next((line for line in lines if line.startswith("fatal:")), lines[-1])
        message = f"git {arguments[0]} failed for {self.url}: {reason.removeprefix('fatal: ')}"
        if _NO_SUCH_REF.search(result.stderr):
            raise NotFoundError(message, "Check the name of the branch, tag or commit.")
        raise OutsideError(message, "Check that `git ls-remote` can read it without a prompt.")

    def _find_abbreviated(self, name: str) -> str:
        """Expand a short hash by fetching the branches, and if need be the pull requests.

        Servers accept only full hashes, so the commit cannot be fetched directly.
        """
        self.update()
        if not self._commit(name):
            self._fetch(
                "+refs/pull/*/head:refs/pull/*/head",
                "+refs/merge-requests/*/head:refs/merge-requests/*/head",
            )
        return self._commit(name) or self._refuse(name)

    def _refuse(self, name: str) -> str:
        """Raise NotFoundError for a commit that the repository lacks."""
        raise NotFoundError(f"{self.url} has no commit {name}", "Give the commit's whole hash.")

    def _commit(self, name: str) -> str | None:
        """The full hash that a name has in the clone, without fetching. None if it has none."""
        if not self.folder.exists():
            return None
        result = self._run("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
        return result.text if result.status == 0 else None

    def _fetch(self, *arguments: str) -> None:
        """Run `git fetch`, unless this object already ran it with the same arguments."""
        if arguments in self._fetched:
            return
        if not self._fetched:
            self._progress.step(f"Fetching {self.url}")
        self.folder.mkdir(parents=True, exist_ok=True)
        with locked(self.folder.with_name(f".{self.folder.name}.lock"), "a Git clone"):
            ready = self.folder / "topstitch-ready"
            # We hold the clone's lock, so any Git lock file was left by a killed process.
            for stale in (*self.folder.glob("*.lock"), *self.folder.glob("refs/**/*.lock")):
                stale.unlink(missing_ok=True)
            if not ready.exists():
                self.git("init", "--bare", "--quiet", "--template=")
                self.git("config", "remote.origin.url", self.url)
                ready.touch()
            self.git("fetch", "--quiet", "--no-tags", "--filter=blob:none", "origin", *arguments)
        self._fetched.add(arguments)

    def _run(self, *arguments: str) -> GitResult:
        """Run Git in the clone, never prompting, and with GITHUB_TOKEN for GitHub if it is set."""
        settings = list(_SETTINGS)
        if os.environ.get("GITHUB_TOKEN"):
            settings.append(f"credential.{github_server()}.helper={_TOKEN_HELPER}")
        options = [word for setting in settings for word in ("-c", setting)]
        env = {**_NEVER_PROMPT, "GIT_DIR": str(self.folder)}
        return run_git(self.folder, *options, *arguments, env=env)
