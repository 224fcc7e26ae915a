"""Private Linux namespaces, where a daemon can run without touching the machine's own.

They have no route out, so whatever a test needs must be installed before it enters them.
"""

import ctypes
import os
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from tests.support.registry import running_registry
from tests.support.tools import tool, unavailable

_PROXIES = ("http_proxy", "https_proxy", "all_proxy")


class Namespaces:
    def __init__(self, folder, holder, stack):
        self.folder = folder
        self._holder = holder
        self._stack = stack
        self._daemons = {}

    def _inside(self, command):
        own = f"/proc/{self._holder.pid}/ns"
        kinds = [f"--net={own}/net", f"--mount={own}/mnt", f"--uts={own}/uts"]
        entering = [tool("nsenter"), *kinds, f"--pid={own}/pid_for_children", "--"]
        return [*entering, "env", "--chdir", str(self.folder), *map(str, command)]

    def shell(self, script):
        command = self._inside(["sh", "-ec", script])
        done = subprocess.run(command, capture_output=True, text=True, env=_environment())
        assert done.returncode == 0, f"{script} failed:\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def start(self, program, *arguments, env=None):
        """A daemon, which logs to a file named after it and ends with the namespaces."""
        log = self.folder / f"{Path(program).name}.log"
        with log.open("w") as output:
            self._daemons[log] = subprocess.Popen(
                self._inside([program, *arguments]),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=_environment() | (env or {}),
                start_new_session=True,
            )
        self._stack.callback(self._daemons[log].wait)

    def wait_until(self, is_ready, what, seconds=300):
        deadline = time.monotonic() + seconds
        while not is_ready():
            for log, daemon in self._daemons.items():
                assert daemon.poll() is None, f"{log.stem} ended:\n{log.read_text()[-3000:]}"
            assert time.monotonic() < deadline, f"{what} is not ready; see {self.folder}/*.log"
            time.sleep(0.3)

    @contextmanager
    def network(self):
        """Move this thread into the private network. Threads and programs that it starts follow."""
        with (
            open("/proc/thread-self/ns/net") as outside,
            open(f"/proc/{self._holder.pid}/ns/net") as inside,
            mock.patch.dict(os.environ, _environment(), clear=True),
        ):
            _set_namespace(inside)
            try:
                yield
            finally:
                _set_namespace(outside)

    @contextmanager
    def registry(self):
        """A registry on the private network's loopback."""
        with ExitStack() as stack:
            with self.network():
                registry = stack.enter_context(running_registry(self.folder / "registry"))
            yield registry


@contextmanager
def private_namespaces(folder, private_folders):
    """Each of `private_folders` that exists is an empty one inside."""
    if os.geteuid() != 0:
        unavailable("private namespaces need root")
    folder.mkdir(parents=True, exist_ok=True)
    kinds = ["--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
    # The first process ends when its input closes, even after `kill -9`, and takes the rest along.
    first = ["sh", "-c", "echo ready; read -r _"]
    with (
        ExitStack() as daemons,
        subprocess.Popen(
            [tool("unshare"), *kinds, *first],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        ) as holder,
    ):
        if not holder.stdout.readline():
            unavailable("this machine allows no private namespaces")
        namespaces = Namespaces(folder, holder, daemons)
        namespaces.shell(f"{tool('ip')} link set lo up")
        for private in filter(os.path.isdir, private_folders):
            namespaces.shell(f"mount -t tmpfs tmpfs {private}")
        yield namespaces


def _environment():
    kept = {name: value for name, value in os.environ.items() if name.lower() not in _PROXIES}
    return kept | {"PATH": f"{kept['PATH']}:/usr/sbin:/sbin"}


def _set_namespace(file):
    # os.setns comes with Python 3.12.
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
        raise OSError(ctypes.get_errno(), "setns failed")
