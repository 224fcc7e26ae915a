"""The private namespaces that hold all of a runner's mounts and processes.

Their first process reads a pipe from Topstitch. However Topstitch ends, that pipe closes, and the
kernel then kills everything inside and drops every mount.
"""

import logging
import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

from topstitch.container import CannotRunError, NoRunnerError
from topstitch.runners.streamed import fuse_mount

# The Debian and Ubuntu package that provides each program.
_PROGRAMS = {
    "runc": "runc",
    "unshare": "util-linux",
    "nsenter": "util-linux",
    "mount": "mount",
}
_ROOTLESS_PROGRAMS = {"newuidmap": "uidmap", "newgidmap": "uidmap"}
_FUSE_DEVICE = "/dev/fuse"
_OTHERWISE = "Or use --runner docker."
_ROOT_REMEDY = f"In a container, start that with --privileged. {_OTHERWISE}"
_ROOTLESS_REMEDY = (
    "Without root it needs util-linux 2.38, a range in /etc/subuid and /etc/subgid, and user "
    "namespaces: on Ubuntu, `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. "
    + _OTHERWISE
)
_CLOSE_SECONDS = 10

_log = logging.getLogger(__name__)


def find_program(name: str) -> str | None:
    """Find a program on PATH, or else in the sbin folders."""
    # Debian keeps runc in a folder that only root has on PATH.
    return shutil.which(name) or shutil.which(name, path="/usr/local/sbin:/usr/sbin")


class Namespace:
    """Private mount and PID namespaces, with a user namespace too when not run as root."""

    def __init__(self) -> None:
        """Create the namespaces. Raises NoRunnerError if this machine cannot."""
        if sys.platform != "linux":
            raise NoRunnerError("the streamed runner needs Linux", "Use --runner docker.")
        self.is_rootless = os.geteuid() != 0
        _require_tools({**_PROGRAMS, **(_ROOTLESS_PROGRAMS if self.is_rootless else {})})
        user = ["--map-root-user", "--map-auto"] if self.is_rootless else []
        private = ["--mount", "--propagation=slave", "--pid", "--mount-proc", "--kill-child"]
        self._holder = subprocess.Popen(
            ["unshare", *user, *private, "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd="/",
            start_new_session=True,
        )
        assert self._holder.stdout
        if (first := self._holder.stdout.readline()) != b"\n":
            said = (first + self._holder.communicate()[0]).decode(errors="replace").strip()
            remedy = _ROOTLESS_REMEDY if self.is_rootless else _ROOT_REMEDY
            raise NoRunnerError(f"the streamed runner cannot make its namespaces: {said}", remedy)

    @property
    def is_alive(self) -> bool:
        """Whether the process that holds the namespaces still runs."""
        return self._holder.poll() is None

    def has_id(self, number: int, kind: str) -> bool:
        """Whether a process inside can take this "uid" or "gid"."""
        lines = Path(f"/proc/{self._holder.pid}/{kind}_map").read_text().splitlines()
        ranges = ([int(field) for field in line.split()] for line in lines)
        return any(first <= number < first + count for first, _, count in ranges)

    def start(self, folder: Path, *command: str, **options: Any) -> subprocess.Popen[bytes]:
        """Start a program of this machine in `folder`, as the namespaces' root."""
        own = f"/proc/{self._holder.pid}/ns"
        user = [f"--user={own}/user", "--preserve-credentials"] if self.is_rootless else []
        enter = ["nsenter", *user, f"--mount={own}/mnt", f"--pid={own}/pid_for_children"]
        program = find_program(command[0]) or command[0]
        _log.debug("in %s: %s", folder.name, shlex.join(command))
        return subprocess.Popen(
            [*enter, "env", f"--chdir={folder}", program, *command[1:]],
            stdin=subprocess.DEVNULL,
            # Ctrl-C is for this process, which then ends the others in order.
            start_new_session=True,
            **options,
        )

    def run(self, folder: Path, *command: str, remedy: str | None = None, **options: Any) -> None:
        """Run a program in the namespaces to its end. Raises CannotRunError if it fails."""
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = self.start(folder, *command, **output, **options)
        said = process.communicate()[0].decode(errors="replace").strip()
        if process.returncode:
            message = f"{Path(command[0]).name} failed: {' '.join(said.split())}"
            raise CannotRunError(f"{message}. {remedy}" if remedy else message)

    def mount_fuse(self, folder: Path) -> int:
        """Mount a read-only file system on `folder`, and return its connection."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            program = (sys.executable, "-I", "-S", fuse_mount.__file__)
            arguments = (str(theirs.fileno()), _FUSE_DEVICE, folder.name)
            remedy = _ROOTLESS_REMEDY if self.is_rootless else _ROOT_REMEDY
            self.run(folder.parent, *program, *arguments, remedy=remedy, pass_fds=[theirs.fileno()])
            (connection,) = socket.recv_fds(ours, 1, 1)[1]
        os.set_inheritable(connection, False)
        return connection

    def close(self) -> None:
        """End the process that holds the namespaces, by force if it is slow."""
        try:
            self._holder.communicate(timeout=_CLOSE_SECONDS)
        except subprocess.TimeoutExpired:
            self._holder.kill()


def _require_tools(programs: dict[str, str]) -> None:
    """Raise, with what to install, if a needed program is missing or FUSE cannot be opened."""
    if missing := [name for name in programs if not find_program(name)]:
        packages = " ".join(dict.fromkeys(programs[name] for name in missing))
        raise NoRunnerError(
            f"the streamed runner needs {', '.join(missing)}",
            f"On Debian and Ubuntu: `sudo apt-get install {packages}`. {_OTHERWISE}",
        )
    if not os.access(_FUSE_DEVICE, os.R_OK | os.W_OK):
        raise NoRunnerError(
            f"the streamed runner needs FUSE, but cannot open {_FUSE_DEVICE}",
            "Install the package fuse3, run `sudo modprobe fuse`, and check the device's mode. "
            + _ROOT_REMEDY,
        )
