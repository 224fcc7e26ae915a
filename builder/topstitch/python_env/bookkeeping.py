"""What must follow an edit of installed Python files: stale bytecode goes and RECORD is updated."""

import base64
import csv
import hashlib
import io
import posixpath
import re
from collections import defaultdict
from functools import cache

from topstitch.files.changes import Overlay, Removal, Write
from topstitch.files.view import FileView, Kind, ancestors, read_file
from topstitch.python_env.locate import SITE_FOLDER_NAMES

_CACHE_TAG = re.compile(r"\.([a-z]+-?\d+t?)(?:\.opt-\d)?\.pyc$")


def keep_install_consistent(changed: Overlay) -> None:
    by_record: defaultdict[str, list[str]] = defaultdict(list)
    installation = cache(lambda top: _installation(changed.base, top))
    for path, change in sorted(changed.changes.items()):
        if isinstance(change, Write) and change.entry.kind is not Kind.FILE:
            continue
        top = _top_level(path)
        horizon, records = installation(top) if top else (None, [])
        for record in _owners(changed, records, path):
            by_record[record].append(path)
        if path.endswith(".py"):
            _remove_bytecode(changed, horizon or _package_horizon(changed.base, path), path)
    for record, paths in by_record.items():
        _update_record(changed, record, paths)


def record_hash(data: bytes) -> str:
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def _top_level(path: str) -> str | None:
    """The entry of a site folder that the path lies in."""
    for inner in reversed([*ancestors(path), path]):
        if posixpath.basename(posixpath.dirname(inner)) in SITE_FOLDER_NAMES:
            return inner
    return None


def _installation(files: FileView, top: str) -> tuple[FileView, list[str]]:
    """The layers down to the one that installed `top`, and the RECORDs that list it."""
    site, name = posixpath.split(top)
    lists_it = re.compile(rb'(?m)^"?' + re.escape(name.encode(errors="replace")) + rb'[/,"]')
    for horizon in files.horizons():
        records = [
            record
            for info in horizon.names(site)
            if info.endswith(".dist-info")
            # A RECORD without METADATA beside it is an earlier patch's, not the installer's.
            and horizon.entry(f"{site}/{info}/METADATA")
            and lists_it.search(read_file(horizon, record := f"{site}/{info}/RECORD") or b"")
        ]
        if records:
            return horizon, records
    return files, [
        record
        for info in files.names(site)
        if info.endswith(".dist-info")
        and lists_it.search(read_file(files, record := f"{site}/{info}/RECORD") or b"")
    ]


def _owners(files: FileView, records: list[str], path: str) -> list[str]:
    """Namespace packages share a folder; a new file there goes to the first distribution."""
    if len(records) < 2:
        return records
    listed = posixpath.relpath(path, posixpath.dirname(posixpath.dirname(records[0]))).encode()
    return [record for record in records if listed in files.read(record)] or records[:1]


def _package_horizon(files: FileView, path: str) -> FileView:
    """For a file outside any site folder: the layers down to those of it and its `__init__.py`."""
    markers = (path, f"{posixpath.dirname(path)}/__init__.py")
    return next((each for each in files.horizons() if all(map(each.entry, markers))), files)


def _remove_bytecode(changed: Overlay, horizon: FileView, source: str) -> None:
    folder, stem = posixpath.split(source.removesuffix(".py"))
    cache_folder = f"{folder.rstrip('/')}/__pycache__"
    if horizon.entry(f"{source}c") and f"{source}c" not in changed.changes:
        changed.remove(f"{source}c")
    entry = horizon.entry(cache_folder)
    if entry is None:
        # Bytecode in a layer below the installation's can only be an older version's.
        if horizon.entry(folder) and cache_folder not in changed.changes:
            changed.put(cache_folder, Removal(precaution=True))
        return
    names = horizon.names(cache_folder)
    tags = {match[1] for name in names if (match := _CACHE_TAG.search(name))}
    possible = {f"{stem}.{tag}{level}.pyc" for tag in tags for level in ("", ".opt-1", ".opt-2")}
    seen = {name for name in names if name.startswith(f"{stem}.") and name.endswith(".pyc")}
    for name in possible | seen:
        changed.put(f"{cache_folder}/{name}", Removal(precaution=name not in seen))


def _update_record(changed: Overlay, record: str, paths: list[str]) -> None:
    """Rewrite only the rows of these files, and drop those of their bytecode."""
    site = posixpath.dirname(posixpath.dirname(record))
    text = changed.read(record).decode(errors="surrogateescape")
    newline = "\r\n" if "\r\n" in text else "\n"
    pending = set(paths)

    def row(listed: str, path: str) -> str:
        change, line = changed.changes[path], io.StringIO()
        if isinstance(change, Write):
            fields = [listed, record_hash(change.data), change.entry.size]
            csv.writer(line, lineterminator=newline).writerow(fields)
        return line.getvalue()

    lines = []
    for line in text.splitlines(keepends=True):
        listed = next(iter(next(csv.reader([line]))), "")
        path = posixpath.normpath(posixpath.join(site, listed))
        if path in pending:
            pending.remove(path)
            lines.append(row(listed, path))
        elif not (path.endswith(".pyc") and isinstance(changed.changes.get(path), Removal)):
            lines.append(line if line.endswith("\n") else line + newline)
    lines += [row(posixpath.relpath(path, site), path) for path in sorted(pending)]
    changed.write(record, "".join(lines).encode(errors="surrogateescape"))
