"""Judge a backport by plain pytest, as a check on `add --tests` that shares no code with it.

Every test in the files that the fix changes is run, in Docker and with no network. Each has
five seconds, and those marked `stress` are left out.
"""

import re
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.support.images import PYTHON_ENV, python_layer

LABEL = "topstitch-benchmark-fixes"
TOOLS = ("pytest", "pytest-timeout")
# Wheels link to these, and the test image's Python does not.
LIBRARIES = [
    Path("/lib", sysconfig.get_config_var("MULTIARCH"), name)
    for name in ("libpthread.so.0", "libdl.so.2", "librt.so.1", "libgcc_s.so.1")
]
Files = Mapping[str, bytes]


@dataclass(frozen=True)
class Sandbox:
    """A running container with Python, which can read `folder`."""

    container: str
    folder: Path

    def verdict(
        self, tests: Files, paths: Sequence[str], versions: Mapping[str, Files], sites: list[Path]
    ) -> str:
        """`versions` has the package's files as `fix`, `parent`, `base` and `backport`.

        A backport is wrong if it fails a test that passes upstream with the fix, and that either
        fails upstream without the fix or passes on the base. It is wrong too if a test that passes
        there and upstream no longer runs, as when the package cannot be imported.
        """

        @cache
        def outcomes(version: str) -> dict[str, bool]:
            return self._outcomes({**tests, **versions[version]}, paths, sites)

        ours = {name: False for name, passes in outcomes("base").items() if passes}
        ours |= outcomes("backport")
        upstream = ours if all(ours.values()) else outcomes("fix")
        judging = {name for name, passes in upstream.items() if passes and name in ours}
        failing = {name for name in judging if not ours[name]}
        if failing:
            parent, base = outcomes("parent"), outcomes("base")
            failing = {name for name in failing if not parent.get(name) or base.get(name)}
        for name in sorted(failing)[:3]:
            print(f"Plain pytest fails {name}")
        return "wrong" if failing else "right" if judging else "not judged"

    def _outcomes(self, files: Files, paths: Sequence[str], sites: list[Path]) -> dict[str, bool]:
        """Whether each test passes. Those that are skipped or not collected are left out."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            for name, data in {**files, "pytest.ini": b"[pytest]\nasyncio_mode = auto\n"}.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(data)
            search = ":".join(map(str, [folder, *sites]))
            command = [
                *("docker", "exec", f"--workdir={folder}", f"--env=PYTHONPATH={search}"),
                *(self.container, "busybox", "timeout", "300", "python3", "-m", "pytest", "-v"),
                *("--tb=no", "-pno:cacheprovider", "--continue-on-collection-errors"),
                *("--timeout=5", "-m", "not stress", *paths),
            ]
            log = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
        found = re.findall(r"(?m)^(\S+::.*?) (PASSED|FAILED|ERROR)\b", log)
        return {name: outcome == "PASSED" for name, outcome in found}


@contextmanager
def sandbox(folder: Path, sites: Sequence[Path]) -> Iterator[Sandbox]:
    """Start the container. At the end, remove it and every image with the benchmark's label."""
    image = _docker("import", f"--change=LABEL {LABEL}=1", "-", stdin=python_layer().blob)
    container = _docker(
        *("run", "--detach", "--network=none"),
        *(f"--volume={each}:{each}:ro" for each in (folder, *sites, *LIBRARIES)),
        *(f"--env={each}" for each in (*PYTHON_ENV, "PYTHONPYCACHEPREFIX=/tmp/bytecode")),
        *(image, "sleep", "86400"),
    )
    try:
        yield Sandbox(container, folder)
    finally:
        _docker("rm", "--force", container)
        _docker("image", "prune", "--force", f"--filter=label={LABEL}")


def _docker(*arguments: str, stdin: bytes = b"") -> str:
    return subprocess.check_output(["docker", *arguments], input=stdin).decode().strip()
