"""A container that runc runs on a writable overlay of a mounted image."""

import json
import os
import re
import secrets
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from topstitch.container import (
    FILES_FOLDER,
    WANTED_NETWORK,
    CannotRunError,
    CannotStartError,
    ContainerSpec,
    ExecResult,
    Placement,
)
from topstitch.errors import OutsideError
from topstitch.files.view import real_path
from topstitch.runners.streamed.mount import ImageMount, read_failure
from topstitch.runners.streamed.namespace import Namespace, find_program
from topstitch.runners.streamed.network import SLIRP, connected, relayed, write_network_files
from topstitch.runners.streamed.output import Output
from topstitch.runners.streamed.runtime_config import ROOT, USE_DOCKER, runtime_config
from topstitch.runners.streamed.users import ContainerUser, resolve_user
from topstitch.runners.streamed.workspace import Workspace

_TOP, _WORK = "top", "work"
_OVERLAY_REMEDY = "TOPSTITCH_CACHE_DIR must be on a local file system, such as ext4 or XFS"
# The runc errors that are the image's fault. Any other is this machine's.
_IMAGE_LACKS = re.compile(r'exec: "|chdir to cwd|mkdir .*: not a directory')
_INSTALL_SLIRP = f"install {SLIRP}, or {USE_DOCKER}"
_KILL_SECONDS = 5
_POLL_SECONDS = 0.005


class StreamedContainer:
    """A runc container on a mounted image. It implements the Container protocol."""

    def __init__(
        self, spec: ContainerSpec, image: ImageMount, namespace: Namespace, workspace: Workspace
    ):
        self._spec, self._image = spec, image
        self._namespace, self._workspace = namespace, workspace
        self._name = secrets.token_hex(6)
        self._bundle = workspace.folder / self._name
        self._is_online = spec.network and find_program(SLIRP) is not None
        self._held = ExitStack()
        self._output = Output()
        self._runc: subprocess.Popen[bytes] | None = None
        self._earlier_failures = len(image.server.failures)

    def create(self) -> None:
        """Prepare the container's runc bundle: its folders, network files and root."""
        spec, bundle = self._spec, self._bundle
        # A server with its model at hand needs only its port.
        if spec.network and not self._is_online and not spec.port:
            raise CannotRunError(f"the streamed runner has no network to give: {_INSTALL_SLIRP}")
        bundle.mkdir()
        self._held.callback(self._workspace.delete, bundle)
        for name in (ROOT, _TOP, _WORK):
            _make_folder(bundle / name, 0o755)
        self._write_top()
        write_network_files(bundle, online=self._is_online)
        # Relative paths, since a comma in the cache's path would end an option.
        folders = f"lowerdir=../{self._image.folder.name},upperdir={_TOP},workdir={_WORK}"
        options = f"{folders},volatile" + (",userxattr" if self._namespace.is_rootless else "")
        mount = ("mount", "-t", "overlay", "-o", options, "topstitch", ROOT)
        self._namespace.run(bundle, *mount, remedy=_OVERLAY_REMEDY)
        self._held.callback(self._namespace.run, bundle, "umount", "--lazy", "-c", ROOT)
        self._make_volumes()
        if self._is_online:
            self._held.enter_context(connected(self._namespace, bundle))

    def remove(self) -> None:
        """Kill the container, and release its mounts and its bundle."""
        # What cannot be removed now goes with the namespaces and the workspace.
        with suppress(CannotRunError), self._held:
            self._kill()

    def start(self) -> None:
        """Write the runtime config, and start the container with runc."""
        bundle, rootless = self._bundle, self._namespace.is_rootless
        arguments = (self._spec, self._image.config, self._user(), bundle)
        config = runtime_config(*arguments, online=self._is_online, rootless=rootless)
        file, log, pid = bundle / "config.json", bundle / "runc.log", bundle / "pid"
        pid.unlink(missing_ok=True)
        log.write_bytes(b"")
        file.write_text(json.dumps(config))
        try:
            self._runc = runc = self._namespace.start(
                bundle,
                *(*self._workspace.runc(), f"--log={log}", "--log-format=json"),
                *("run", f"--pid-file={pid}", self._name),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                # Under systemd, runc would pass these sockets on to the container.
                env={
                    k: v for k, v in os.environ.items() if k not in ("NOTIFY_SOCKET", "LISTEN_FDS")
                },
            )
            assert runc.stdout
            assert runc.stderr
            self._output.collect(runc.stdout, runc.stderr)
            while not pid.exists() and runc.poll() is None:
                time.sleep(_POLL_SECONDS)
        finally:
            # config.json holds the secrets.
            file.unlink(missing_ok=True)
        if not pid.exists():
            self._output.finish()
            self._check_host()
            said = _last_error(log) or self.output().strip()
            if _IMAGE_LACKS.search(said):
                raise CannotStartError(said)
            raise CannotRunError(f"{said}; {USE_DOCKER}")

    def stop(self, seconds: int) -> None:
        """Send the image's stop signal, and kill the container if it outlasts `seconds`."""
        self._signal(self._image.config.runtime.get("StopSignal") or "SIGTERM")
        if not self._ends_within(seconds):
            self._kill()

    def wait(self, seconds: float) -> int | None:
        """Wait for the exit code, or return None after `seconds`.

        Time spent fetching the image's files does not count towards that limit.
        """
        assert self._runc
        server = self._image.server
        deadline = time.monotonic() - server.waited() + seconds
        while self._runc.poll() is None and time.monotonic() - server.waited() < deadline:
            self._check_host()
            self._ends_within(min(seconds, 0.1))
        code = self._runc.poll()
        self._check_host()
        if code is None:
            return None
        self._output.finish()
        if code < 0:
            raise CannotRunError(f"runc was killed by signal {-code}")
        if code and self._spec.network and self._missed_the_network():
            raise CannotRunError(f"the server failed, and had no network: {_INSTALL_SLIRP}")
        return code

    def end_reason(self) -> str | None:
        """Say that the container lacked a network, if that seems to have ended it."""
        return "it had no network; see the key `network`" if self._missed_the_network() else None

    def placement(self) -> Placement:
        """Return this host's name, with the container's devices."""
        return Placement(socket.gethostname(), tuple(self._spec.devices))

    def relay(self) -> str | None:
        """Name what carries requests to the container's port."""
        return "the streamed runner's port relay"

    def output(self, stderr: bool = True) -> str:
        """Return the end of the container's output so far, with or without stderr."""
        return self._output.text(stderr)

    def follow(self, stderr: bool) -> Iterator[bytes]:
        """Yield the container's stdout, or its stderr, as it is written."""
        return self._output.follow(stderr)

    def execute(self, command: Sequence[str]) -> ExecResult:
        """Run a command in the container with `runc exec`, and return its exit code and output."""
        # runc would read the container's config.json, which is gone since it held the secrets.
        spec = replace(self._spec, entrypoint=command, args=None, secrets={})
        arguments = (spec, self._image.config, self._user(), self._bundle)
        config = runtime_config(*arguments, online=False, rootless=self._namespace.is_rootless)
        file = self._bundle / f"process-{secrets.token_hex(4)}.json"
        file.write_text(json.dumps(config["process"]))
        words = (*self._workspace.runc(), "exec", f"--process={file}", self._name)
        pipe = subprocess.PIPE
        with self._namespace.start(self._bundle, *words, stdout=pipe, stderr=pipe) as runc:
            stdout, stderr = runc.communicate()
        return ExecResult(runc.returncode, stdout, stderr)

    def written(self, name: str, most: int) -> bytes:
        """Read a file that the container left in a scratch folder, or nothing if that fails."""
        file = self._bundle.resolve() / _TOP / FILES_FOLDER.lstrip("/") / name
        with suppress(OSError):
            # A link that the container made would lead to a file of this machine.
            is_plain = os.path.realpath(file) == str(file) and file.is_file()
            if is_plain and file.stat().st_size <= most:
                return file.read_bytes()
        return b""

    @contextmanager
    def reach(self) -> Iterator[str | None]:
        """Relay the container's port for the block, and provide its local URL, or None."""
        if not self._spec.port or self._ends_within(0):
            yield None
            return
        pid = int((self._bundle / "pid").read_text())
        with relayed(self._namespace, pid, self._spec.port, self._spec.host_port) as url:
            yield url

    def _user(self) -> ContainerUser:
        """The container's user and groups as numbers. Raises if the namespace cannot map one."""
        try:
            named = self._spec.user or self._image.config.user
            user = resolve_user(self._image.tree.view, named, self._spec.groups)
        except CannotStartError:
            raise
        except OutsideError as error:
            raise read_failure(error) from error
        for kind, number in [("uid", user.uid), *(("gid", group) for group in user.groups)]:
            if not self._namespace.has_id(number, kind):
                raise CannotRunError(
                    f"the {kind} {number} lies outside your range in /etc/sub{kind}; "
                    f"run as root, or {USE_DOCKER}"
                )
        return user

    def _write_top(self) -> None:
        """Write the spec's files and scratch folders into the overlay's upper folder."""
        spec, top = self._spec, self._bundle / _TOP
        if spec.files or spec.scratch:
            _make_folder(folder := top / FILES_FOLDER.lstrip("/"), 0o755)
            for name in spec.scratch:
                _make_folder(folder / name, 0o1777)
            for name, data in spec.files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(data)
                (folder / name).chmod(0o755)

    def _make_volumes(self) -> None:
        """Create the missing folders of the image's volumes, as Docker does."""
        view, named = self._image.tree.view, self._image.config.runtime.get("Volumes") or ()
        # With links resolved, no path leads out of the container.
        paths = [real_path(view, path) for path in named]
        if absent := [ROOT + path for path in paths if view.entry(path) is None]:
            self._namespace.run(self._bundle, "mkdir", "-p", "--", *absent, umask=0o022)

    def _check_host(self) -> None:
        """Raise CannotRunError if a read of the image failed, or the namespaces have ended."""
        if failures := self._image.server.failures[self._earlier_failures :]:
            raise read_failure(failures[0]) from failures[0]
        if not self._namespace.is_alive:
            raise CannotRunError("the streamed runner's namespaces were ended from outside")

    def _missed_the_network(self) -> bool:
        """Whether the container has no network, and its output shows that it tried to use one."""
        return not self._is_online and WANTED_NETWORK.search(self.output()) is not None

    def _ends_within(self, seconds: float) -> bool:
        """Wait up to `seconds` for runc to exit, and return whether it did."""
        deadline = time.monotonic() + seconds
        while self._runc and self._runc.poll() is None:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def _signal(self, name: str) -> bool:
        """Send the container a signal.

        False if runc cannot, as when it has ended or is starting.
        """
        with suppress(CannotRunError):
            self._namespace.run(self._bundle, *self._workspace.runc(), "kill", self._name, name)
            return True
        return False

    def _kill(self) -> None:
        """Kill the container, failing its pending file reads if they keep it alive."""
        deadline = time.monotonic() + _KILL_SECONDS
        while not self._ends_within(0) and time.monotonic() < deadline:
            self._ends_within(deadline - time.monotonic() if self._signal("SIGKILL") else 0.05)
        if not self._ends_within(0):
            self._image.server.abandon_reads()
            self._signal("SIGKILL")
            self._ends_within(_KILL_SECONDS)


def _make_folder(path: Path, mode: int) -> None:
    path.mkdir()
    path.chmod(mode)


def _last_error(log: Path) -> str | None:
    """Return the last error message in runc's log, or None."""
    entries = [json.loads(line) for line in log.read_text(errors="replace").splitlines()]
    return next((each["msg"] for each in entries[::-1] if each["level"] == "error"), None)
