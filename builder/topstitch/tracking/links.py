"""Links to issues, pull requests and commits."""

import os
import re
from dataclasses import dataclass
from enum import StrEnum
from urllib.parse import urlsplit

GITHUB = "https://github.com"
_SHORTHAND = re.compile(r"(\w[\w.-]*/[\w.-]+)#(\d{1,10})", re.ASCII)
_PAGE = re.compile(
    r"/(?P<project>[\w~][\w.~-]*(?:/[\w.~-]+)*?)(?:\.git)?(?:/-)?/"
    r"(?:issues/(?P<issue>\d{1,10})"
    r"|(?P<word>pulls?|merge_requests)/(?P<pull>\d{1,10})"
    r"(?:/(?:commits|changes)/(?P<pull_commit>[0-9a-fA-F]{7,64}))?"
    r"|commits?/(?P<commit>[0-9a-fA-F]{7,64}))"
    r"(?:\.diff|\.patch|/.*)?",
    re.ASCII,
)


class LinkKind(StrEnum):
    ISSUE = "issue"
    PULL = "pull request"
    COMMIT = "commit"


@dataclass(frozen=True)
class Link:
    """An upstream issue, pull request or commit, parsed from its URL."""

    server: str  # https://github.com
    project: str  # owner/name
    kind: LinkKind
    id: str  # A number, or a commit's hash.
    url: str  # The page, without what followed it in the link.

    @property
    def clone_url(self) -> str:
        return f"{self.server}/{self.project}.git"

    @property
    def head_ref(self) -> str:
        """The Git ref at which the host keeps a pull request's last commit."""
        folder = "merge-requests" if "/merge_requests/" in self.url else "pull"
        return f"refs/{folder}/{self.id}/head"


def github_server() -> str:
    """The site that GITHUB_TOKEN and GITHUB_API_URL belong to."""
    if server := os.environ.get("GITHUB_SERVER_URL", "").strip():
        return server.rstrip("/").lower()
    enterprise = re.fullmatch(r"(https://[^/]+)/api/v3/?", os.environ.get("GITHUB_API_URL", ""))
    return enterprise[1].lower() if enterprise else GITHUB


def parse_link(text: str) -> Link | None:
    """Parse a link to an issue, pull request or commit. None for any other text.

    It reads the URLs of GitHub, GitLab and Gitea, and the short form `owner/name#12`.
    """
    text = text.strip().strip("<>")
    if short := _SHORTHAND.fullmatch(text):
        text = f"{github_server()}/{short[1]}/issues/{short[2]}"
    try:
        parts = urlsplit(text if "://" in text else f"https://{text}")
    except ValueError:
        return None
    page = _PAGE.fullmatch(parts.path)
    host = re.sub(r"^www\.(?=github\.com$)", "", parts.netloc.rpartition("@")[2].lower())
    if not page or parts.scheme not in ("http", "https") or ".." in parts.path.split("/"):
        return None
    if not re.fullmatch(r"\w[\w.-]*(:\d+)?", host, re.ASCII):
        return None
    server = GITHUB if host == "github.com" else f"{parts.scheme}://{host}"
    project = page["project"]
    root = f"{server}/{project}{'/-' if '/-/' in parts.path else ''}"
    if commit := (page["commit"] or page["pull_commit"] or "").lower():
        return Link(server, project, LinkKind.COMMIT, commit, f"{root}/commit/{commit}")
    if number := page["pull"]:
        return Link(server, project, LinkKind.PULL, number, f"{root}/{page['word']}/{number}")
    return Link(server, project, LinkKind.ISSUE, page["issue"], f"{root}/issues/{page['issue']}")
