"""Parse file names as diff programs write them."""

import codecs
import re
from collections.abc import Mapping

_QUOTED = rb'"(?:[^"\\]|\\.)*"'
# An editor may have turned the tab before the time into spaces.
_TIME = re.compile(rb"\t.*| +(?:\d{4}-\d\d-\d\d \d\d:\d\d|\w{3} \w{3} +\d+ \d\d:\d\d).*")
_EPOCH = re.compile(
    rb"\s(?:1970-01-01 |1969-12-31 |Thu Jan  1 |Wed Dec 31 )\d\d:\d\d:00(?:\.0+)?"
    rb"(?: [-+]\d\d:?\d\d| 1970| 1969)?\s*$"
)
_BACKUP = re.compile(r"(?:\.orig|\.original|\.bak|\.old|~)(?=/|$)")
# a/ and b/, and those of Git's diff.mnemonicPrefix.
_GIT_PREFIX = re.compile(r"[abciwo12]/")


def decode_name(written: bytes) -> str:
    """Decode a file name from a diff, undoing Git's quoting."""
    if re.fullmatch(_QUOTED, written):
        written = codecs.decode(written[1:-1], "unicode_escape").encode("latin-1")
    return written.decode(errors="surrogateescape")


def header_name(text: bytes) -> str | None:
    """Parse the file name that follows `---` or `+++`."""
    name = decode_name(_TIME.sub(b"", text).strip())
    return None if name == "/dev/null" else name


def is_dated_absent(text: bytes) -> bool:
    """Whether a header's date is the start of 1970, which `diff -N` gives to an absent file."""
    return bool(_EPOCH.search(text))


def git_names(text: bytes) -> tuple[str, str]:
    """Parse the names that follow `diff --git`, where spaces are not quoted."""
    both = re.fullmatch(rb"(%b|\S+) (%b|\S+)" % (_QUOTED, _QUOTED), text)
    middle = len(text) // 2
    old, new = both.groups() if both else (text[:middle], text[middle + 1 :])
    return decode_name(old), decode_name(new)


def one_name(old: str | None, new: str | None, tops: set[str]) -> str:
    """Derive the file's path from the old and new names in a diff header.

    Adds the top folders that were compared to `tops`, to strip them from later names.
    """
    if old is None or new is None:
        name = old or new or ""
        top, _, rest = name.partition("/")
        return rest if rest and (top in tops or _GIT_PREFIX.match(name)) else _BACKUP.sub("", name)
    if old == new:
        return new
    if new == _BACKUP.sub("", old):
        return new[2:] if _GIT_PREFIX.match(new) else new
    (old_top, _, old_rest), (new_top, _, new_rest) = old.partition("/"), new.partition("/")
    if old_top != new_top and new_rest and new_rest in (old_rest, _BACKUP.sub("", old_rest)):
        tops.update((old_top, new_top))
        return new_rest
    if _GIT_PREFIX.match(old) and _GIT_PREFIX.match(new):
        old, new = old_rest, new_rest
    # One of the two is a working copy; the deeper path says more about where the file belongs.
    return max(
        _BACKUP.sub("", old),
        new,
        key=lambda name: (".." not in name, not tidy(name).startswith("tmp/"), name.count("/")),
    )


def other_tree(old: str, new: str, name: str) -> dict[str, str]:
    """For a Git diff of two folders, map the folder that `name` is not in to the one it is in."""
    sides = [tidy(side[2:] if _GIT_PREFIX.match(side) else side).split("/") for side in (old, new)]
    shared = 0
    while all(sides) and sides[0][-1] == sides[1][-1]:
        sides, shared = [side[:-1] for side in sides], shared + 1
    if not (shared and all(sides)):
        return {}
    kept = "".join(f"{part}/" for part in tidy(name).split("/")[:-shared])
    return {folder: kept for side in sides if (folder := "/".join(side) + "/") != kept}


def moved(path: str, folders: Mapping[str, str]) -> str:
    """Replace the path's leading folder according to `folders`, if one of them matches."""
    folder = next((each for each in folders if path.startswith(each)), None)
    return folders[folder] + path.removeprefix(folder) if folder else path


def tidy(name: str) -> str:
    """Normalise a path, dropping `.` and extra slashes.

    The leading slash goes too, since every path is also tried from the image's root.
    """
    return "/".join(part for part in name.split("/") if part not in ("", "."))
