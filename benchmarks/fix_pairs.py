"""Draw pairs of a repository's fix and a release one to three back."""

import argparse
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from packaging.version import Version

from benchmarks.repositories import git
from topstitch.tracking.follow_ups import pull_numbers

_OTHER_WORDS = re.compile(r"(pre|suf|post|in|af)fix|fixture", re.IGNORECASE)
_SAYS_FIX = re.compile(r"\bfix(?!ture)|\bbug|regress|\b(close|resolve)[sd]?:? \S*\d", re.IGNORECASE)


@dataclass(frozen=True)
class Pair:
    position: int  # In the drawing.
    commit: str
    tag: str
    is_fix: bool  # False if the title matches only by a word such as "prefix".


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the sample")
    group.add_argument("--since", default="2021-01-01", help="the oldest fix")
    group.add_argument("--until", help="the newest fix")
    group.add_argument("--titles", default=r"fix|\bbug", help="what a fix's title matches")
    group.add_argument(
        "--messages",
        action="store_true",
        help="draw the other fixes: their title does not match, but their message or their pull "
        "request's says fix, bug or regression, or closes an issue",
    )
    group.add_argument("--seed", type=int, default=0)
    group.add_argument("--count", type=int, default=100)
    group.add_argument("--skip", type=int, default=0, help="fixes of the drawing to pass over")
    group.add_argument("--only", nargs="+", default=[], help="these commits of the drawing")
    group.add_argument("--tested", action="store_true", help="only fixes that change a test file")
    group.add_argument("--each-release", action="store_true", help="all three, not one of them")
    group.add_argument("--list", action="store_true", help="print the pairs, and add nothing")


def pairs(options: argparse.Namespace) -> Iterator[Pair]:
    """Each commit that says that it fixes something, with an earlier release."""
    form = "--format=%(refname:strip=2) %(creatordate:unix)"
    listed = git(options.repository, "for-each-ref", form, "refs/tags").decode()
    dates = dict(re.findall(r"(?m)^(v?\d+(?:\.\d+)+(?:rc\d+)?) (\d+)$", listed))
    fixes = _fixes(options)
    random.Random(options.seed).shuffle(fixes)
    for position, (commit, date, is_fix) in islice(enumerate(fixes), options.skip, None):
        earlier = sorted((tag for tag in dates if int(dates[tag]) < date), key=Version)[-3:]
        if not (earlier and commit.startswith(tuple(options.only) or "")):
            continue
        if not options.tested or changed_test_files(options.repository, commit):
            tags = earlier if options.each_release else [random.Random(commit).choice(earlier)]
            yield from (Pair(position, commit, tag, is_fix) for tag in tags)


def changed_test_files(repository: Path, commit: str) -> list[str]:
    listing = ("diff", "--name-only", "--diff-filter=d", f"{commit}~", commit)
    return git(repository, *listing, "--", "tests/*test_*.py").decode().split()


def _fixes(options: argparse.Namespace) -> list[tuple[str, int, bool]]:
    """The hash and date of each commit to draw from, and whether it counts as a fix."""
    dates = [f"--since={options.since}", *([f"--until={options.until}"] if options.until else [])]
    commits = _log(options, "--no-merges", *dates, "HEAD", "--", f"{options.package}/*.py")
    titled = re.compile(options.titles, re.IGNORECASE).search
    if not options.messages:
        return [
            (commit, int(date), bool(titled(_OTHER_WORDS.sub("", title))))
            for commit, date, title, _ in commits
            if titled(title)
        ]
    pulled = set(_fixes_by_their_pull_request(options))
    return [
        (commit, int(date), True)
        for commit, date, title, body in commits
        if not titled(title) and (commit in pulled or _SAYS_FIX.search(f"{title}\n{body}"))
    ]


def _fixes_by_their_pull_request(options: argparse.Namespace) -> Iterator[str]:
    """Each commit that is the only one to change the package in a pull request that says fix."""
    for merge, _, title, body in _log(options, "--merges", f"--since={options.since}", "HEAD"):
        if pull_numbers(title) and _SAYS_FIX.search(f"{title}\n{body}"):
            own = ("--no-merges", f"{merge}^..{merge}", "--", f"{options.package}/*.py")
            commits = git(options.repository, "rev-list", *own).decode().split()
            yield from commits if len(commits) == 1 else ()


def _log(options: argparse.Namespace, *arguments: str) -> list[list[str]]:
    """Each commit's hash, date, title and body."""
    listed = git(options.repository, "log", "-z", "--format=%H%n%ct%n%s%n%b", *arguments)
    return [each.split("\n", 3) for each in listed.decode(errors="replace").split("\0") if each]
