"""An image's `User` setting as numbers, by its own /etc/passwd and /etc/group."""

from collections.abc import Sequence
from dataclasses import dataclass

from topstitch.container import CannotStartError
from topstitch.files.view import FileView, read_file


@dataclass(frozen=True)
class ContainerUser:
    uid: int
    gid: int
    groups: tuple[int, ...]


def resolve_user(files: FileView, user: str, more_groups: Sequence[str]) -> ContainerUser:
    """Resolve `USER[:GROUP]` and further groups to numbers, with the image's own files.

    As in Docker, a user who is given with a group gets none of their other groups.
    """
    name, _, group = user.partition(":")
    name = name or "0"
    accounts = [row for row in _rows(files, "/etc/passwd") if row[3].isdecimal()]
    groups = _rows(files, "/etc/group")
    account = next((row for row in accounts if name in (row[0], row[2])), None)
    if account is None and not name.isdecimal():
        raise CannotStartError(f"unable to find user {name} in the image's /etc/passwd")

    def gid_of(text: str) -> int:
        """Resolve a group's name or number by the image's /etc/group, or raise."""
        found = next((row[2] for row in groups if row[0] == text), text)
        if not found.isdecimal():
            raise CannotStartError(f"unable to find group {text} in the image's /etc/group")
        return int(found)

    uid, gid = (int(account[2]), int(account[3])) if account else (int(name), 0)
    joined = []
    if group:
        gid = gid_of(group)
    elif account:
        joined = [int(row[2]) for row in groups if account[0] in row[3].split(",")]
    return ContainerUser(uid, gid, tuple(dict.fromkeys([gid, *joined, *map(gid_of, more_groups)])))


def _rows(files: FileView, path: str) -> list[list[str]]:
    """Split /etc/passwd or /etc/group into rows of at least four fields, with a numeric ID."""
    lines = (read_file(files, path) or b"").decode(errors="replace").splitlines()
    rows = ([*line.strip().split(":"), "", "", ""] for line in lines)
    return [row for row in rows if row[2].isdecimal()]
