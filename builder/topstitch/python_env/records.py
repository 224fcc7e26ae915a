"""The RECORD files in which installers list a distribution's files."""

import base64
import csv
import hashlib
import io
import posixpath
from collections.abc import Iterable, Iterator, Sequence


def record_hash(chunks: Iterable[bytes]) -> str:
    """Hash a file's content in the form of a wheel's RECORD: `sha256=` and base64."""
    hashed = hashlib.sha256()
    for chunk in chunks:
        hashed.update(chunk)
    return "sha256=" + base64.urlsafe_b64encode(hashed.digest()).decode().rstrip("=")


def record_rows(record: bytes, site: str) -> Iterator[tuple[str, list[str], bytes]]:
    """Each row's absolute path, its three fields, and the line as it stands."""
    for line in record.splitlines(keepends=True):
        # Line by line, so that one stray quote cannot swallow the rest.
        text = line.rstrip(b"\r\n").decode(errors="surrogateescape")
        fields = next(csv.reader([text])) if '"' in text else text.split(",")
        path = f"{site}/{fields[0]}"
        if "/." in path or "//" in path:  # Normalising every row is slow.
            path = posixpath.normpath(posixpath.join(site, fields[0]))
        if fields[0]:
            yield path, [*fields, "", ""][:3], line


def record_line(fields: Sequence[object], newline: str = "\n") -> bytes:
    """Format one CSV line of a RECORD file."""
    line = io.StringIO()
    csv.writer(line, lineterminator=newline).writerow(fields)
    return line.getvalue().encode(errors="surrogateescape")
