"""Judge a backport by plain pytest, as a check on `add --tests` that shares no code with it.

Every test in the files that the fix changes is run, in Docker and with no network.
"""

import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from tests.support.images import PYTHON_ENV, python_layer

RIGHT, WRONG, UNKNOWN = "right", "wrong", "not judged"
LABEL = "topstitch-benchmark-fixes"
Files = Mapping[str, bytes]


def verdict(
    tests: Files, changed: Sequence[str], versions: Mapping[str, Files], sites: Sequence[Path]
) -> str:
    """`versions` has the package's files as `fix`, `parent`, `base` and `backport`.

    A backport is wrong if it fails a test that passes upstream with the fix, and that either fails
    upstream without the fix or passes on the base.
    """

    def outcomes(version: str) -> dict[str, bool]:
        return _outcomes({**tests, **versions[version]}, changed, sites)

    ours, upstream = outcomes("backport"), outcomes("fix")
    judging = {name for name, passes in upstream.items() if passes and name in ours}
    failing = {name for name in judging if not ours[name]}
    if failing:
        parent, base = outcomes("parent"), outcomes("base")
        failing = {name for name in failing if not parent.get(name) or base.get(name)}
    for name in sorted(failing)[:3]:
        print(f"Plain pytest fails {name}")
    return WRONG if failing else RIGHT if judging else UNKNOWN


def _outcomes(files: Files, paths: Sequence[str], sites: Sequence[Path]) -> dict[str, bool]:
    """Whether each test passes. Those that are skipped or not collected are left out."""
    with tempfile.TemporaryDirectory() as folder:
        for name, data in {**files, "pytest.ini": b"[pytest]\nasyncio_mode = auto\n"}.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(data)
        mounts = {f"/site/{number}": site for number, site in enumerate([folder, *sites])}
        settings = [*PYTHON_ENV, f"PYTHONPATH={':'.join(mounts)}"]
        command = [
            *("docker", "run", "--rm", "--network=none", "--workdir=/site/0"),
            *(f"--volume={site}:{path}:ro" for path, site in mounts.items()),
            *(f"--env={each}" for each in settings),
            *(_python_image(), "busybox", "timeout", "300", "python3", "-m", "pytest"),
            *("-v", "--tb=no", "-pno:cacheprovider", "--continue-on-collection-errors", *paths),
        ]
        log = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    found = re.findall(r"(?m)^(\S+::.*?) (PASSED|FAILED|ERROR)\b", log)
    return {name: outcome == "PASSED" for name, outcome in found}


@cache
def _python_image() -> str:
    command = ["docker", "import", f"--change=LABEL {LABEL}=1", "-"]
    return subprocess.check_output(command, input=python_layer().blob).decode().strip()
