"""Have Git apply hunks, and check the bytes that come out."""

from collections.abc import Iterator, Sequence

from topstitch.edits.diff_model import Hunk
from topstitch.edits.outcome import AppliedHunks
from topstitch.errors import OutsideError
from topstitch.git import scratch_git


def apply_with_git(applications: Sequence[AppliedHunks]) -> None:
    """Apply all hunks in one Git process, with a numbered file for each application."""
    if not applications:
        return
    with scratch_git() as git:
        patch: list[bytes] = []
        for number, each in enumerate(applications):
            (git.folder / str(number)).write_bytes(each.before)
            patch.append(b"diff --git a/%d b/%d\n--- a/%d\n+++ b/%d\n" % ((number,) * 4))
            patch += (line for hunk in each.hunks for line in _written(hunk))
        git.run("apply", "--unidiff-zero", "--whitespace=nowarn", stdin=b"".join(patch))
        for number, each in enumerate(applications):
            if (git.folder / str(number)).read_bytes() != each.expected:
                raise OutsideError(
                    f"Git reported success, but {each.path} is not what the diff describes",
                    "Report this with the diff and the output of `git --version`.",
                )


def apply_binary(before: bytes, block: bytes, old_id: str, new_id: str) -> bytes | None:
    """Apply a binary patch. None if Git refuses it, as when the content does not match an id."""
    with scratch_git() as git:
        file = git.folder / "file"
        is_new = not old_id.strip("0")
        if not is_new:
            file.write_bytes(before)
        mode = "new file mode 100644\n" if is_new else ""
        header = f"diff --git a/file b/file\n{mode}index {old_id}..{new_id}\nGIT binary patch\n"
        refused = git.run("apply", stdin=header.encode() + block, check=False).status
        return None if refused else file.read_bytes()


def _written(hunk: Hunk) -> Iterator[bytes]:
    """Format a hunk as the lines of a unified diff."""
    spans = hunk.old_start + 1, len(hunk.old), hunk.new_start + 1, len(hunk.new)
    yield b"@@ -%d,%d +%d,%d @@\n" % spans
    for line in hunk.body:
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
