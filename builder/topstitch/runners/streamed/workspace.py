"""The folder in which a runner keeps its containers' writable layers and runc's state."""

import secrets
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from topstitch.container import CannotRunError
from topstitch.runners.streamed.namespace import Namespace

_PREFIX = "run-"
_STATE = "runc"


class Workspace:
    """One run's folder, locked while in use. Creating one removes those of killed runs."""

    def __init__(self, parent: Path, namespace: Namespace):
        self._namespace = namespace
        parent = parent.absolute()
        parent.mkdir(parents=True, exist_ok=True)
        self.folder = parent / f"{_PREFIX}{secrets.token_hex(8)}"
        self._lock = FileLock(self.folder.with_suffix(".lock"), thread_local=False)
        # Without this lock, another run could take the new workspace for an abandoned one.
        with FileLock(parent / "workspaces.lock"):
            for lock in parent.glob(f"{_PREFIX}*.lock"):
                with suppress(Timeout, PermissionError), FileLock(lock, timeout=0):
                    self._remove(lock.with_suffix(""))
            self._lock.acquire()
        # Other users must not reach what a container writes, such as a setuid program.
        self.folder.mkdir(mode=0o700)

    def runc(self, folder: Path | None = None) -> list[str]:
        """The runc command with its global options, for this workspace or the one in `folder`."""
        rootless = str(self._namespace.is_rootless).lower()
        return ["runc", f"--root={(folder or self.folder) / _STATE}", f"--rootless={rootless}"]

    def delete(self, folder: Path) -> None:
        """Remove a folder from inside the namespace, where its files' owners are mapped."""
        # From inside, since a container's files belong to users that only exist there.
        self._namespace.run(folder.parent, "rm", "-rf", "--one-file-system", "--", folder.name)

    def close(self, *mounts: str) -> None:
        """Unmount the named folders, delete the workspace and release its lock."""
        try:
            if mounts:
                with suppress(CannotRunError):
                    self._namespace.run(self.folder, "umount", "--lazy", "-c", *mounts)
            self._remove(self.folder)
        finally:
            self._lock.release()

    def _remove(self, folder: Path) -> None:
        """Delete a workspace and its containers.

        On failure the lock file stays, so that the next run tries again.
        """
        with suppress(CannotRunError):
            # A container's control groups outlive its processes.
            for state in (folder / _STATE).glob("*"):
                with suppress(CannotRunError):
                    delete = ("delete", "--force", state.name)
                    self._namespace.run(folder, *self.runc(folder), *delete)
            self.delete(folder)
            folder.with_suffix(".lock").unlink(missing_ok=True)
