"""GitHub's REST API: conditional requests, one at a time, within its rate limits."""

import hashlib
import json
import os
import re
import time
import urllib.error
import urllib.request
from contextlib import suppress
from dataclasses import dataclass, replace
from email.message import Message
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

from topstitch.errors import NotFoundError, OutsideError
from topstitch.files.atomic import write_atomically
from topstitch.progress import SILENT, Progress
from topstitch.store.cache import Cache
from topstitch.tracking.links import GITHUB, Link, github_server

_PUBLIC_API = "https://api.github.com"
_HEADERS = {
    "Accept": "application/vnd.github+json",
    "User-Agent": "topstitch",
    "X-GitHub-Api-Version": "2022-11-28",  # Later versions leave out merge_commit_sha.
}
_CACHE_FORMAT = 1
_TIMEOUT_SECONDS = 15
_LONGEST_WAIT_SECONDS = 10
_MOST_REQUESTS = 6  # For one answer, with its redirects and retries.
_LARGEST_ANSWER = 4 << 20
_REDIRECTS = (301, 302, 307, 308)
_NEEDS_A_TOKEN = (401, 403, 404)


@dataclass(frozen=True)
class Api:
    """A GitHub API endpoint, and whether GITHUB_TOKEN may be sent to it."""

    url: str
    takes_token: bool


@dataclass(frozen=True)
class ApiResponse:
    body: dict[str, Any]
    moved: bool = False


@dataclass(frozen=True)
class _Response:
    status: int
    headers: Message
    data: bytes


def api_for(link: Link) -> Api | None:
    """The API that serves a link, or None if the link is not GitHub's.

    An Enterprise token is never sent to github.com.
    """
    if link.server == github_server():
        usual = _PUBLIC_API if link.server == GITHUB else f"{link.server}/api/v3"
        return Api(os.environ.get("GITHUB_API_URL", "").strip().rstrip("/") or usual, True)
    return Api(_PUBLIC_API, False) if link.server == GITHUB else None


class GitHub:
    """A client for GitHub's REST API that caches responses by their ETag.

    Its error messages are the same from run to run. Details that vary go to `progress`.
    """

    def __init__(self, cache: Cache, progress: Progress = SILENT):
        self._cache = cache
        self._progress = progress
        self._token = os.environ.get("GITHUB_TOKEN", "").strip()
        self._given_up: dict[Api, OutsideError] = {}
        # Organisations whose IP allow list or single sign-on refuses the token.
        self._refuse_token: set[str] = set()
        self._opener = urllib.request.build_opener(_NoRedirects)

    def get(self, link: Link, resource: str) -> ApiResponse:
        """Read `resource` of the link's repository. NotFoundError means that it was deleted."""
        api = api_for(link)
        if api is None:
            raise OutsideError("only GitHub's issues and pull requests are read")
        owner = f"{link.server}/{link.project.partition('/')[0]}".lower()
        if owner in self._refuse_token:
            api = replace(api, takes_token=False)
        url, moved, retried = f"{api.url}/repos/{link.project}/{resource}", False, False
        for _ in range(_MOST_REQUESTS):
            etag, known = self._recall(url)
            response = self._send(api, url, etag)
            if response.status == HTTPStatus.NOT_MODIFIED and etag:
                return ApiResponse(known, moved)
            if response.status == HTTPStatus.OK:
                return ApiResponse(self._remember(url, response), moved)
            if response.status in _REDIRECTS:
                url, moved = _redirected(url, response), True
            elif (seconds := _seconds_until_allowed(response)) is not None:
                self._wait(api, seconds, retried)
                retried = True
            elif response.status >= HTTPStatus.INTERNAL_SERVER_ERROR and not retried:
                retried = True
            elif response.status == HTTPStatus.FORBIDDEN and self._token and api.takes_token:
                # What is public there can still be read without a token.
                self._refuse_token.add(owner)
                api = replace(api, takes_token=False)
            else:
                raise self._refusal(api, response.status, owner)
        raise OutsideError("GitHub redirects in a loop")

    def _send(self, api: Api, url: str, etag: str | None) -> _Response:
        """Make one conditional request to GitHub's API, unless that API has been given up on."""
        if api in self._given_up:
            raise self._given_up[api]
        if not re.match(r"https?://", url):
            raise self._give_up(api, "GITHUB_API_URL is not a URL", "Start it with https://.")
        headers = {**_HEADERS, **({"If-None-Match": etag} if etag else {})}
        if self._token and api.takes_token:
            if not re.fullmatch(r"[!-~]+", self._token):
                raise self._give_up(api, "GITHUB_TOKEN is not a token", "Set it to one word.")
            headers["Authorization"] = f"Bearer {self._token}"
        try:
            try:
                opened = self._opener.open(
                    urllib.request.Request(url, headers=headers), timeout=_TIMEOUT_SECONDS
                )
            except urllib.error.HTTPError as refusal:
                opened = refusal
            with opened:
                return _Response(opened.status, opened.headers, opened.read(_LARGEST_ANSWER))
        except (OSError, HTTPException, ValueError) as error:
            remedy = "Check the network and GITHUB_API_URL."
            if isinstance(error, OSError):
                remedy = f"{getattr(error, 'reason', error)}. {remedy}"
            raise self._give_up(api, "GitHub is not reachable", remedy) from error

    def _wait(self, api: Api, seconds: int, retried: bool) -> None:
        """Sleep until the rate limit ends. Give up if that is far off, or after one retry."""
        if retried or seconds > _LONGEST_WAIT_SECONDS:
            token_hint = "" if self._token else ", or set GITHUB_TOKEN"
            remedy = f"Try again in {seconds // 60 + 1} min{token_hint}."
            raise self._give_up(api, "GitHub's rate limit is used up", remedy)
        self._progress.step(f"Waiting {seconds} s for GitHub's rate limit")
        time.sleep(seconds)

    def _refusal(self, api: Api, status: int, owner: str) -> OutsideError:
        """The error to raise for an HTTP status that no retry can help."""
        if owner in self._refuse_token and status in _NEEDS_A_TOKEN:
            return OutsideError(
                "GitHub refuses the token with HTTP 403, and shows nothing without it: "
                "check the organisation's IP allow list and single sign-on"
            )
        if status == HTTPStatus.GONE:
            return NotFoundError("it was deleted")
        if status == HTTPStatus.NOT_FOUND:
            return OutsideError("not found: the link is wrong, or needs a token that can read it")
        if status == HTTPStatus.UNAUTHORIZED:
            return self._give_up(api, "GitHub wants a valid token", "Check GITHUB_TOKEN.")
        return OutsideError(f"GitHub answered with HTTP {status}")

    def _give_up(self, api: Api, message: str, remedy: str) -> OutsideError:
        """Warn, and fail all later requests to this API: they would only wait, or earn a ban."""
        self._progress.warn(f"{message}. {remedy}")
        return self._given_up.setdefault(api, OutsideError(message, remedy))

    def _recall(self, url: str) -> tuple[str | None, dict[str, Any]]:
        """The cached ETag and body for a URL, or `(None, {})`."""
        try:
            saved = json.loads(_cache_file(self._cache, url).read_bytes())
            return str(saved["etag"]), dict(saved["body"])
        except (OSError, OutsideError, ValueError, KeyError, TypeError):
            return None, {}

    def _remember(self, url: str, response: _Response) -> dict[str, Any]:
        """Parse a response's JSON body and return it. Cache it if it has an ETag."""
        body = None
        with suppress(ValueError, RecursionError):
            body = json.loads(response.data)
        if not isinstance(body, dict):
            raise OutsideError("the answer is not GitHub's; check GITHUB_API_URL")
        if etag := response.headers["ETag"]:
            with suppress(OSError, OutsideError):
                saved = json.dumps({"etag": etag, "body": body})
                write_atomically(_cache_file(self._cache, url), [saved.encode()])
        return body


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: object, **named: object) -> None:
        """Follow no redirect, so that the caller decides where a request goes next."""
        return


def _redirected(url: str, response: _Response) -> str:
    """The URL that a response redirects to. Raises an error if it is on another server."""
    target = urljoin(url, response.headers["Location"] or "")
    if urlsplit(target)[:2] != urlsplit(url)[:2]:
        raise OutsideError("GitHub redirects to another server")
    return target


def _seconds_until_allowed(response: _Response) -> int | None:
    """The seconds to wait after a rate limit response. None for any other response."""
    if response.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS):
        return None
    after, reset = (response.headers[name] or "" for name in ("Retry-After", "X-RateLimit-Reset"))
    if after.isdecimal():
        return int(after)
    if response.headers["X-RateLimit-Remaining"] == "0" and reset.isdecimal():
        return max(0, int(reset) - int(time.time())) + 1
    is_limit = response.status != HTTPStatus.FORBIDDEN or b"rate limit" in response.data.lower()
    return 60 if is_limit else None


def _cache_file(cache: Cache, url: str) -> Path:
    """Return the cache's file for the response of a URL."""
    name = hashlib.sha256(os.fsencode(url)).hexdigest()
    return cache.path("github", f"{name}.v{_CACHE_FORMAT}.json")
