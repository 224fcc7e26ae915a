"""Keep an installation consistent after edits: remove stale bytecode, and update RECORD files."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from topstitch.files.changes import Overlay, Removal, Write
from topstitch.files.view import FileView, Kind, ancestors, read_file
from topstitch.python_env import records
from topstitch.python_env.locate import SITE_FOLDER_NAMES, package_view
from topstitch.python_env.records import record_line, record_rows

_CACHE_TAG = re.compile(r"\.([a-z]+-?\d+t?)(?:\.opt-\d)?\.pyc$")


def keep_install_consistent(changed: Overlay) -> None:
    """Remove the bytecode of each changed source file, and update the RECORDs that own changes."""
    owners = Owners(changed.base)
    by_record: defaultdict[str, list[str]] = defaultdict(list)
    edited = dict(changed.changes)
    for path, change in sorted(edited.items()):
        if isinstance(change, Write) and change.entry.kind is Kind.FOLDER and not change.opaque:
            continue
        top_view, listed_in = owners.of(path)
        for record in listed_in:
            by_record[record].append(path)
        if path.endswith(".py"):
            _remove_bytecode(changed, top_view or package_view(changed.base, path), path)
    for record, paths in by_record.items():
        if record not in edited and changed.entry(record):
            _update_record(changed, record, paths)


class Owners:
    """Finds the RECORD that lists a path, without reading below the layer that installed it."""

    def __init__(self, files: FileView):
        self._files = files
        self._sizes = cache(self._read_sizes)
        self._top_views = list(files.top_views())
        self._names = cache(lambda depth, site: self._top_views[depth].names(site))

    def of(self, path: str) -> tuple[FileView | None, list[str]]:
        """The view of the top layers that were read, and the RECORD files that own a path.

        The view is None for a folder, and for a path outside any site folder.
        """
        sites = [f for f in ancestors(path) if posixpath.basename(f) in SITE_FOLDER_NAMES]
        if not sites:
            return None, []
        site = sites[-1]
        top = path[len(site) + 1 :].partition("/")[0]
        entry = self._files.entry(path)
        if entry and entry.kind is Kind.FOLDER:
            everyone = self._records(len(self._top_views) - 1, site, top)
            below = f"{path}/"
            return None, [r for r in everyone if any(p.startswith(below) for p in self._sizes(r))]
        # A file that no RECORD lists joins the distribution of the nearest package around it.
        packages = [f"{f}/__init__.py" for f in reversed(ancestors(path)) if len(f) > len(site)]
        for depth, top_view in enumerate(self._top_views):
            if top_view.entry(path) is None and top_view is not self._top_views[-1]:
                continue
            for listed in (path, *packages):
                if record := self._listing(depth, site, top, listed):
                    return top_view, [record]
        return self._files, []

    def depth(self, path: str) -> int | None:
        """The index, among the image's top views, of the view that `of` returns for a path."""
        top_view, _ = self.of(path)
        if top_view is self._files:
            return len(self._top_views) - 1
        return self._top_views.index(top_view) if top_view else None

    def _listing(self, depth: int, site: str, top: str, path: str) -> str | None:
        """The RECORD that lists a file. Among several, the recorded size decides."""
        entry, listing = self._top_views[depth].entry(path), []
        for record in self._records(depth, site, top) if entry else ():
            size = self._sizes(record).get(path)
            if entry and size == str(entry.size):
                return record
            listing += [] if size is None else [record]
        return next(iter(listing), None)

    def _records(self, depth: int, site: str, top: str) -> Iterator[str]:
        """The RECORD files of a site folder, those likeliest to list `top` first."""
        top_view = self._top_views[depth]
        infos = [name for name in self._names(depth, site) if name.endswith(".dist-info")]
        infos.sort(key=lambda info: not info.lower().startswith(f"{top.lower()}-"))
        # A RECORD without METADATA beside it is an earlier patch's, not the installer's.
        return (
            f"{site}/{info}/RECORD"
            for info in infos
            if top_view is self._top_views[-1] or top_view.entry(f"{site}/{info}/METADATA")
            if top_view.entry(f"{site}/{info}/RECORD")
        )

    def _read_sizes(self, record: str) -> dict[str, str]:
        """Map each path in a RECORD to its recorded size."""
        rows = record_rows(read_file(self._files, record) or b"", _site_of(record))
        return {path: fields[2] for path, fields, _ in rows}


def _site_of(record: str) -> str:
    """Return the site folder that holds a RECORD's dist-info."""
    return posixpath.dirname(posixpath.dirname(record))


def _remove_bytecode(changed: Overlay, top_view: FileView, source: str) -> None:
    """Remove a source file's bytecode, including any that may lie in layers that were not read."""
    folder, stem = posixpath.split(source.removesuffix(".py"))
    cache_folder = f"{folder.rstrip('/')}/__pycache__"
    if top_view.entry(f"{source}c") and f"{source}c" not in changed.changes:
        changed.remove(f"{source}c")
    if cache_folder in changed.changes or _is_new(changed, folder):
        return
    if top_view.entry(cache_folder) is None:
        # Bytecode in a layer below the installation's can only be an older version's.
        changed.put(cache_folder, Removal(precaution=True))
        return
    names = top_view.names(cache_folder)
    tags = {match[1] for name in names if (match := _CACHE_TAG.search(name))}
    possible = {f"{stem}.{tag}{level}.pyc" for tag in tags for level in ("", ".opt-1", ".opt-2")}
    seen = {name for name in names if name.startswith(f"{stem}.") and name.endswith(".pyc")}
    for name in possible | seen:
        if f"{cache_folder}/{name}" not in changed.changes:
            changed.put(f"{cache_folder}/{name}", Removal(precaution=name not in seen))


def _is_new(changed: Overlay, folder: str) -> bool:
    """Whether the changes create this folder, or replace it whole."""
    change = changed.changes.get(folder)
    return isinstance(change, Write) and (change.opaque or changed.base.entry(folder) is None)


def _update_record(changed: Overlay, record: str, paths: list[str]) -> None:
    """Rewrite the RECORD rows of these paths, and drop the rows of files that were removed."""
    site, before = _site_of(record), changed.read(record)
    newline = "\r\n" if b"\r\n" in before else "\n"
    pending = set(paths)
    removed = {
        path
        for path, change in changed.changes.items()
        if isinstance(change, Removal) or change.opaque
    }
    emptied = tuple(f"{path}/" for path in removed & pending)

    def line_for(listed: str, path: str) -> bytes:
        """Return a changed path's new line for RECORD. A removed path or a folder has none."""
        change = changed.changes[path]
        if isinstance(change, Removal) or change.entry.kind is Kind.FOLDER:
            return b""
        if change.entry.kind is not Kind.FILE:
            return record_line([listed, "", ""], newline)
        hashed = records.record_hash(change.chunks())
        return record_line([listed, hashed, change.entry.size], newline)

    lines = []
    for path, fields, line in record_rows(before, site):
        if path in pending:
            pending.remove(path)
            lines.append(line_for(fields[0], path))
        elif not (path in removed or path.startswith(emptied)):
            lines.append(line if line.endswith(b"\n") else line + newline.encode())
    lines += [line_for(posixpath.relpath(path, site), path) for path in sorted(pending)]
    changed.write(record, b"".join(lines))
