"""Ask upstream's history which commits made the lines and names that an image lacks."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import chain, zip_longest

from topstitch.authoring.backport.attempt import Attempt, UpstreamFiles
from topstitch.authoring.python_merge.source import parse
from topstitch.errors import OutsideError
from topstitch.plan.patching import PreparedImage
from topstitch.python_env.installed import installed_version
from topstitch.results.findings import Finding, FindingKind
from topstitch.tracking.follow_ups import follow_ups, pull_numbers

_MOST_COMMITS = 6  # For one file.
_MOST_DEFINERS = 5  # A name that is defined in more files than this is too common to trace.
_NAME = re.compile(r"`([\w.]+)`")


class EarlierCommits:
    """Searches upstream's history, from an image's version to a fix, for commits the fix needs."""

    def __init__(self, upstream: UpstreamFiles, image: PreparedImage):
        self._upstream, self._image = upstream, image
        self._clone, self._start = upstream.change.clone, upstream.change.start
        self._folders = [root.prefix or "." for root in upstream.resolved.roots]
        self._log, self.finished = cache(self._new_log), cache(self._finished)

    def behind_conflicts(self, failed: Attempt) -> Iterator[list[str]]:
        """For each absent file and each conflict, the commits that made it so, newest first.

        A later change to an absent file would not fit either, so none is named.
        """
        start = failed.change.start
        for path in failed.absent_files:
            yield self._log(start, path, "--diff-filter=A", "--", path)
        files = [it for it in failed.disputed.items() if it[0] not in failed.absent_files]
        places = ([(path, [it]) for it in lines] or [(path, [])] for path, lines in files)
        # One place of each file comes first: those are the least likely to share a commit.
        for path, lines in filter(None, chain.from_iterable(zip_longest(*places))):
            yield self._changing(start, path, lines)

    def behind_finding(self, finding: Finding) -> list[str]:
        """The commits that introduced the module, name or signature that a finding lacks."""
        dotted = _NAME.findall(finding.message)
        own = self._upstream.path_of(finding.file) if finding.file else None
        found = []
        if finding.message.startswith("there is no module"):
            for path in self._module_paths(dotted[0]):
                found += self._log(self._start, path, "--diff-filter=A", "--", path)
        elif finding.kind is FindingKind.BAD_CALL:
            found += [commit for name in dotted for commit in self._changing_signature(name)]
        elif dotted:
            found += self.introducing(dotted[-1], own)
        if not found and own and dotted:  # Upstream may have removed this use before the fix.
            found += self._mentioning(dotted[-1].rpartition(".")[2], own)
        return found

    def _finished(self, commit: str) -> str:
        """The merge of a commit's pull request, if later commits of that one changed more code.

        Such a commit is a draft, which its review corrected. Any other is returned as it is.
        """
        options = ("--ancestry-path", "--merges", "--topo-order", "--reverse", "--format=%H %s")
        for line in self._clone.git("log", *options, f"{commit}..{self._start}").splitlines():
            merge, _, title = line.partition(" ")
            if self._clone.git("rev-list", "-1", f"{merge}^..{commit}"):
                later = ("-1", "--no-merges", f"{merge}^2", f"^{merge}^", f"^{commit}")
                goes_on = self._clone.git("rev-list", *later, "--", *self._folders)
                return merge if pull_numbers(title) and goes_on else commit
            if pull_numbers(title):
                break  # Pull requests are merged on top of it, so it is on the main line.
        return commit

    def corrections(self, commit: str) -> list[str]:
        """The commits before the fix that say that they correct an earlier one."""
        found = (each.commit for each in follow_ups(self._clone, commit) if not each.reverts)
        return [it for it in found if not self._clone.git("rev-list", "-1", f"{self._start}..{it}")]

    def has(self, name: str) -> bool:
        """Whether a class or module of this name is upstream's own."""
        word = name.rpartition(".")[2]
        return bool(self._defining(word, f"class {word}[(:[]") or self._module_paths(name))

    def introducing(self, name: str, user: str | None = None) -> list[str]:
        """The commits that brought a name into the files that define it, oldest first."""
        word = name.rpartition(".")[2]
        paths = self._defining(word)
        paths = [user] if user in paths else paths if len(paths) <= _MOST_DEFINERS else []
        return [commit for path in paths if path for commit in self._mentioning(word, path)]

    def _mentioning(self, word: str, path: str) -> list[str]:
        """The commits that added or removed a use of a word in a file, oldest first."""
        pattern = f"-S(^|[^[:alnum:]_]){word}([^[:alnum:]_]|$)"
        return self._log(self._start, path, "--pickaxe-regex", pattern, "--", path)[::-1]

    def _changing(self, start: str, path: str, lines: Sequence[range]) -> list[str]:
        """The commits that changed these lines of a file, or any line if none are given."""
        ranges = [f"-L{each.start + 1},{each.stop}:{path}" for each in lines if each]
        return self._log(start, path, *(ranges or ["--", path]))

    def _changing_signature(self, name: str) -> list[str]:
        """The commits that changed the signature of a function, or of a class or its methods."""
        found, word = [], name.removesuffix(".__init__").rpartition(".")[2]
        paths = self._defining(word, f"(def|class) {word}[(:[]")
        for path in paths if len(paths) <= _MOST_DEFINERS else ():
            if source := parse(self._upstream.change.read(self._start, path)):
                named = re.compile(rf"(^|\.){word}$|(^|\.){word}\.(__init__|[^_]\w*)$")
                spans = [span for it, span in source.definitions.items() if named.search(it)]
                heads = [
                    next((form for form, _ in source.forms if form.start in span), span)
                    for span in spans
                ]
                found += self._changing(self._start, path, heads) if heads else []
        return found

    def _defining(self, word: str, pattern: str = "") -> list[str]:
        """The Python files that define a name, or that match `pattern`, just before the fix."""
        end = "([^[:alnum:]_]|$)"
        pattern = pattern or f"(def|class) {word}{end}|^ *(self\\.)?{word} *(:|=[^=])"
        self._clone.prefetch(["--no-walk", self._start], self._folders)
        globs = [f"{folder}/*.py".removeprefix("./") for folder in self._folders]
        with suppress(OutsideError):  # Git's exit code is 1 where nothing matches.
            listed = self._clone.git("grep", "-lzE", pattern, self._start, "--", *globs)
            return [each.partition(":")[2] for each in listed.split("\0") if each]
        return []

    def _module_paths(self, module: str) -> list[str]:
        """Return upstream's files for a dotted module name, at the image's version."""
        stem = self._upstream.path_of(module.replace(".", "/"))
        paths = [f"{stem}.py", f"{stem}/__init__.py"]
        return self._upstream.change.files(self._start, paths) if stem else []

    def _new_log(self, start: str, path: str, *options: str) -> list[str]:
        """Run `git log` from `start` back to the image's version, and return the newest hashes."""
        revisions = [start, *self._release, *self._last_with_the_images_file(start, path)]
        self._clone.prefetch(["--max-count=100", *revisions], [path])
        form = ("--no-patch", "--no-merges", "--format=%H", f"--max-count={_MOST_COMMITS}")
        listed = self._clone.git("log", *form, *revisions, *options)
        return re.findall(r"(?m)^[0-9a-f]{40,64}$", listed)

    def _last_with_the_images_file(self, start: str, path: str) -> list[str]:
        """A `git log` argument that excludes the commits up to the image's version of a file."""
        names = [name for root in self._upstream.resolved.roots if (name := root.name_for(path))]
        for file in () if self._release else self._upstream.live.snapshot(names).values():
            blob = b"blob %d\0%b" % (len(file.data), file.data)
            blob_id = hashlib.new("sha1" if len(start) == 40 else "sha256", blob).hexdigest()
            options = ("--reverse", "--format=%H", f"--find-object={blob_id}")
            commits = self._clone.git("log", *options, start, "--", path).split()
            return [f"^{commit}" for commit in commits[:1]]
        return []

    @cached_property
    def _release(self) -> list[str]:
        """A `git log` argument that excludes the commits of the image's release, if tagged."""
        for root in self._upstream.resolved.roots:
            package = root.onto.partition("/")[0]
            if version := package and installed_version(
                self._image.files, self._image.python, package
            ):
                self._clone.update()
                public = version.partition("+")[0]
                tags = (f"refs/tags/{prefix}{public}" for prefix in ("", "v"))
                listed = self._clone.git("for-each-ref", "--format=^%(objectname)", *tags)
                return listed.split()[:1]
        return []
