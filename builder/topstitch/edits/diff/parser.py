"""Read unified diffs from Git, diff and quilt, with any prose around them."""

import codecs
import re
from dataclasses import replace
from pathlib import Path

from topstitch.edits.diff import paths as diff_paths
from topstitch.edits.diff_model import FileDiff, Hunk, ParsedDiff, has_id, split_lines
from topstitch.errors import InputError, Place
from topstitch.files.view import LARGEST_READ

_HUNK = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@(.*)")
_GIT_FIELD = re.compile(
    rb"(old mode|new mode|deleted file mode|new file mode|(?:copy|rename) (?:from|to)"
    rb"|(?:dis)?similarity index|index) (.+)"
)
_INDEX = re.compile(rb"([0-9a-f]+)\.\.([0-9a-f]+)(?: ([0-7]{6}))?")
_BINARY_NOTICE = re.compile(rb"(?:Binary files|Files) (.+) and (.+) differ")
_BINARY_BLOCK = re.compile(rb"(?:literal|delta) (\d{1,18})")
_NEW_COMMIT = re.compile(rb"(?:From|commit) [0-9a-f]{40}")
_STRUCTURE = re.compile(rb"(?m)^(?:diff --git |@@ -\d|Binary files ).*?(\r?)$")
_UNREADABLE = {
    rb"diff --(?:cc|combined) ": "this is the combined diff of a merge",
    rb"\*{15}\s*$": "this is a context diff",
    rb"(?i)Content-Transfer-Encoding: (?:quoted-printable|base64)": "this mail is encoded",
    rb"@@(?:[ -]|$)": "this hunk belongs to no file, or its header is damaged",
}
_MAKE_AGAIN = "Make the diff again with `git diff` or `diff -u`."


def read_diff(file: Path) -> ParsedDiff:
    """Read and parse a diff file. Raise if it is unreadable or too large."""
    try:
        with file.open("rb") as stream:
            data = stream.read(LARGEST_READ + 1)
    except OSError as error:
        message = f"cannot read it: {error.strerror}"
        raise InputError(message, "Check the path.", Place(file)) from None
    if len(data) > LARGEST_READ:
        message = f"the diff is past the limit of {LARGEST_READ >> 20} MiB"
        raise InputError(message, "Put large files in with `add`.", Place(file))
    return parse_diff(data, file)


def parse_diff(data: bytes, file: Path) -> ParsedDiff:
    """Parse the bytes of a diff. `file` is used only to name the diff, as in errors."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        remedy = "Write it with `git diff --output=FILE`; PowerShell's `>` changes the encoding."
        raise InputError("the diff is saved as UTF-16", remedy, Place(file))
    data = data.removeprefix(codecs.BOM_UTF8)
    # Only a checkout or an editor puts a carriage return on the diff's own lines.
    if (structure := _STRUCTURE.search(data)) and structure[1]:
        data = data.replace(b"\r\n", b"\n")
    parsed = _Parser(split_lines(data if data.endswith(b"\n") else data + b"\n"), file).parse()
    if not parsed.files:
        raise InputError(
            "there is no unified diff in it",
            "Save the output of `git diff` or `diff -u`, without colour or indentation, "
            "and with LF or CRLF line ends.",
            Place(file),
        )
    return parsed


class _Parser:
    """Reads a unified diff line by line, in Git's format or the plain one."""

    def __init__(self, lines: list[bytes], file: Path):
        self._lines = lines
        self._file = file
        self._at = 0
        self._tops: set[str] = set()
        self._other_trees: dict[str, str] = {}

    def parse(self) -> ParsedDiff:
        """Read all lines into the changes of each commit, and the prose around them."""
        commits: list[list[FileDiff]] = [[]]
        left_out = []
        between: list[list[bytes]] = [[]]
        while self._at < len(self._lines):
            line, start = self._peek(), self._at
            if change := self._file_diff():
                text = b"".join(self._lines[start : self._at])
                commits[-1].append(replace(self._checked(change), text=text))
                between.append([])
                continue
            between[-1].append(self._lines[self._at])
            if _NEW_COMMIT.match(line):
                commits.append([])
            elif only := re.fullmatch(rb"Only in (.+): (.+)", line):
                left_out.append(b"/".join(only.groups()).decode(errors="replace"))
            for pattern, message in _UNREADABLE.items():
                if re.match(pattern, line):
                    raise self._error(message, _MAKE_AGAIN)
            self._at += 1
        # Copies and renames read the files as they were before the commit, so they go first.
        files = [
            self._in_one_tree(change)
            for commit in commits
            for change in (sorted(commit, key=_sources_first) if _is_one(commit) else commit)
        ]
        prose, *later = (b"".join(lines).decode(errors="replace") for lines in between)
        return ParsedDiff(self._file, tuple(files), prose, tuple(left_out), tuple(later))

    def _in_one_tree(self, change: FileDiff) -> FileDiff:
        """Rewrite the paths of a new, deleted or renamed file to the tree that the others use.

        `git diff --no-index` names such a file by whichever compared tree holds it.
        """
        if change.old_path == change.new_path:
            return change
        old, new = (
            path and diff_paths.moved(path, self._other_trees)
            for path in (change.old_path, change.new_path)
        )
        return replace(change, old_path=old, new_path=new)

    def _peek(self, ahead: int = 0) -> bytes:
        """Return the current line, or a later one, without its line end and without moving on."""
        at = self._at + ahead
        return self._lines[at].rstrip(b"\r\n") if at < len(self._lines) else b""

    def _error(self, message: str, remedy: str, line: int | None = None) -> InputError:
        """Make an InputError at a line of the diff, by default the current one."""
        return InputError(message, remedy, Place(self._file, line or self._at + 1))

    def _at_names(self) -> bool:
        """Whether the next two lines are a `---` and `+++` header."""
        return self._peek().startswith(b"--- ") and self._peek(1).startswith(b"+++ ")

    def _file_diff(self) -> FileDiff | None:
        """Parse one file's diff if one starts at the current line. Otherwise return None."""
        try:
            if self._peek().startswith(b"diff --git "):
                return self._git_file()
            if self._at_names():
                return self._plain_file()
            if notice := _BINARY_NOTICE.fullmatch(self._peek()):
                old, new = map(diff_paths.header_name, notice.groups())
                name = diff_paths.one_name(old, new, self._tops)
                self._at += 1
                return FileDiff(self._at, name, name, binary=())
        except ValueError:
            raise self._error("a file's name or mode here is damaged", _MAKE_AGAIN) from None
        return None

    def _plain_file(self) -> FileDiff:
        """Read one file's change that begins with `---` and `+++`, with no Git header."""
        line, old_text, new_text = self._at + 1, self._peek()[4:], self._peek(1)[4:]
        old, new = diff_paths.header_name(old_text), diff_paths.header_name(new_text)
        name = diff_paths.one_name(old, new, self._tops)
        hunks = self._hunks()
        # Files of a reproducible image are dated 1970 too, so the hunk must agree.
        is_new = old is None or (len(hunks) == 1 and not hunks[0].old and not hunks[0].old_start)
        is_gone = new is None or (diff_paths.is_dated_absent(new_text) and not hunks[0].new)
        is_gone = is_gone and (new is None or (len(hunks) == 1 and not hunks[0].new_start))
        return FileDiff(line, None if is_new else name, None if is_gone else name, hunks)

    def _git_file(self) -> FileDiff:
        """Read one file's change that begins with `diff --git`."""
        line = self._at + 1
        old, new = diff_paths.git_names(self._peek().removeprefix(b"diff --git ").strip())
        self._at += 1
        fields = {}
        while field := _GIT_FIELD.fullmatch(self._peek()):
            fields[field[1].decode()] = field[2].strip()
            self._at += 1
        is_new, is_gone = "new file mode" in fields, "deleted file mode" in fields
        if self._at_names():
            is_new |= diff_paths.header_name(self._peek()[4:]) is None
            is_gone |= diff_paths.header_name(self._peek(1)[4:]) is None
        verb = "copy" if "copy from" in fields else "rename"
        if f"{verb} from" in fields:
            old = diff_paths.decode_name(fields[f"{verb} from"])
            new = diff_paths.decode_name(fields.get(f"{verb} to", b""))
        else:
            name = diff_paths.one_name(old, new, self._tops)
            self._other_trees |= diff_paths.other_tree(old, new, name)
            old = new = name
        index = _INDEX.fullmatch(fields.get("index", b""))
        old_id, new_id, mode = index.groups(b"") if index else (b"", b"", b"")
        old_mode = fields.get("old mode") or fields.get("deleted file mode") or mode
        new_mode = fields.get("new mode") or fields.get("new file mode") or mode
        change = FileDiff(
            line,
            None if is_new else old,
            None if is_gone else new,
            hunks=self._hunks() if self._at_names() else (),
            old_mode=int(old_mode, 8) if old_mode else None,
            new_mode=int(new_mode, 8) if new_mode else None,
            old_id=old_id.decode(),
            new_id=new_id.decode(),
            is_copy=verb == "copy",
            binary=self._binary(),
        )
        is_bare = not change.hunks and change.binary is None
        changes_content = old_id != new_id and not (is_new or is_gone)
        is_moved = change.old_path != change.new_path or old_mode != new_mode
        lost_content = is_new and new_id and not has_id(b"", change.new_id)
        if is_bare and (changes_content or lost_content or not is_moved):
            raise self._error(f"the changes to {new} are cut off", _MAKE_AGAIN, line)
        return change

    def _binary(self) -> tuple[bytes, ...] | None:
        """Parse the blocks of a binary patch: empty for a mere notice, None for a text file."""
        notice = _BINARY_NOTICE.fullmatch(self._peek())
        if not notice and self._peek() != b"GIT binary patch":
            return None
        self._at += 1
        blocks = []
        while not notice and (size := _BINARY_BLOCK.fullmatch(self._peek())):
            if int(size[1]) > LARGEST_READ:
                message = f"this file is past the limit of {LARGEST_READ >> 20} MiB"
                raise self._error(message, "Put it in with `add`.")
            start = self._at
            while self._peek():
                self._at += 1
            blocks.append(b"".join(self._lines[start : self._at]) + b"\n")
            self._at += 1
        return tuple(blocks)

    def _hunks(self) -> tuple[Hunk, ...]:
        """Read all hunks of one file, after its `---` and `+++` lines."""
        self._at += 2
        hunks = []
        while header := _HUNK.match(self._peek()):
            hunks.append(self._hunk(header))
            while self._at < len(self._lines) and not self._peek().strip():
                self._at += 1
            is_signature = self._peek().rstrip() in (b"--", b"---")
            if self._peek()[:1] in (b" ", b"+", b"-") and not (self._at_names() or is_signature):
                raise self._miscounted(hunks[-1].line, f"goes on at line {self._at + 1}")
        if not hunks:
            raise self._error("a hunk header like `@@ -1,3 +1,4 @@` must follow", _MAKE_AGAIN)
        return tuple(hunks)

    def _hunk(self, header: re.Match[bytes]) -> Hunk:
        """Read one hunk's body, with as many lines as its header states."""
        line = self._at + 1
        old_line, old_left, new_line, new_left = map(int, header.groups(b"1")[:4])
        starts = max(0, old_line - bool(old_left)), max(0, new_line - bool(new_left))
        self._at += 1
        body: list[bytes] = []
        while old_left or new_left:
            if self._at < len(self._lines):
                text = self._lines[self._at]
            elif old_left == new_left <= 3:
                text = b"\n"  # Editors trim blank lines from the end of a file.
            else:
                raise self._miscounted(line, "the file ends first")
            text = b" " + text if text in (b"\n", b"\r\n") else text
            old_left -= text[:1] in b" -"
            new_left -= text[:1] in b" +"
            if text[:1] not in b" +-" or old_left < 0 or new_left < 0:
                raise self._miscounted(line, f"line {self._at + 1} does not fit them")
            self._at += 1
            if self._peek().startswith(b"\\ "):
                text = text.removesuffix(b"\n")
                self._at += 1
            body.append(text)
        hunk = Hunk(line, *starts, tuple(body), header[5].strip())
        if not all(text.endswith(b"\n") for text in hunk.old[:-1] + hunk.new[:-1]):
            raise self._error("this hunk goes on after the end of its file", _MAKE_AGAIN, line)
        if hunk.old == hunk.new:
            raise self._error("this hunk changes nothing", "Remove it.", line)
        return hunk

    def _miscounted(self, line: int, detail: str) -> InputError:
        """Make the error for a hunk whose lengths differ from those in its header."""
        return self._error(
            f"the hunk does not have the lengths that its header states: {detail}",
            "Correct the two lengths after the commas, or make the diff again.",
            line,
        )

    def _checked(self, change: FileDiff) -> FileDiff:
        """Normalise a change's paths, and refuse those that are empty or contain `..`."""
        old, new = (path and diff_paths.tidy(path) for path in (change.old_path, change.new_path))
        if "" in (old, new) or not (old or new) or "\0" in f"{old}{new}":
            raise self._error("this change names no file", _MAKE_AGAIN, change.line)
        for path in change.paths:
            if ".." in path.split("/"):
                remedy = "Make the diff from the repository's top folder."
                raise self._error(f"{path} climbs out of its folder", remedy, change.line)
        return replace(change, old_path=old, new_path=new)


def _is_one(commit: list[FileDiff]) -> bool:
    """Whether the changes can be a single commit.

    A file that changes twice shows that several diffs were joined, as with `cat`.
    """
    written = [change.path for change in commit]
    renamed = {change.old_path for change in commit if len(change.paths) > 1 and not change.is_copy}
    edited = {change.new_path for change in commit}
    return len(set(written)) == len(written) and not renamed & edited


def _sources_first(change: FileDiff) -> tuple[bool, bool]:
    """The sort key that puts copies first, then renames, then other changes."""
    return not change.is_copy, len(change.paths) < 2
