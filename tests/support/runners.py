"""The runners that the gate's tests run on, and what each of them leaves on this machine."""

import os
from contextlib import suppress
from pathlib import Path

from tests.support.tools import tool, unavailable
from topstitch.container import NoRunnerError
from topstitch.runners.streamed.namespace import Namespace
from topstitch.store.cache import Cache


def require_streaming():
    for program in ("runc", "slirp4netns"):
        tool(program)
    try:
        Namespace().close()
    except NoRunnerError as error:
        unavailable(str(error))


class DockerHost:
    """Knows the containers of images that have this label."""

    name = "docker"

    def __init__(self, engine, label):
        self.engine, self._label = engine, label

    def running(self):
        return [each["Command"] for each in self.leftovers() if each["State"] == "running"]

    def leftovers(self):
        return self.engine.api.containers(all=True, filters={"label": self._label})


class StreamedHost:
    """Knows the processes that have `MARK` in their environment, and the runner's folder."""

    name, engine = "streamed", None
    MARK = "TOPSTITCH_TEST_MARK"

    def __init__(self, mark):
        self._variable = f"{self.MARK}={mark}".encode()

    def running(self):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                marked = self._variable in (process / "environ").read_bytes().split(b"\0")
                if marked and process.name != str(os.getpid()):
                    found.append((process / "cmdline").read_text().replace("\0", " "))
        return found

    def folders(self):
        return sorted((Cache.default().root / "streamed").glob("run-*"))

    def mounts(self):
        lines = Path("/proc/self/mountinfo").read_text().splitlines()
        return [line for line in lines if str(Cache.default().root) in line]

    def leftovers(self):
        return [*self.running(), *self.folders(), *self.mounts()]
