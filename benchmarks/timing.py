"""Time commands, and keep their samples by name."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

# A child's peak memory starts at its parent's, so a small process does the launching.
_LAUNCHER = """
import os, signal, sys, time
start = time.perf_counter()
child = os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ, setsigdef=[signal.SIGPIPE])
_, status, usage = os.wait4(child, 0)
with open(sys.argv[1], "w") as report:
    print(time.perf_counter() - start, usage.ru_maxrss, file=report)
sys.exit(bool(status))
"""


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak_bytes: int = 0
    output: str = field(default="", repr=False)
    fetched_bytes: int = 0
    disk_bytes: int = 0


def timed(command: Sequence[object], env: Mapping[str, object] | None = None) -> Sample:
    """From the start of the process to its end. A command that fails ends the benchmark."""
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    with tempfile.NamedTemporaryFile("r") as report:
        launch = [sys.executable, "-IS", "-c", _LAUNCHER, report.name, *map(str, command)]
        done = subprocess.run(launch, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{command} failed:\n{done.stdout}\n{done.stderr}")
        seconds, kibibytes = report.read().split()
    return Sample(float(seconds), int(kibibytes) * 1024, done.stdout)


class Figures:
    def __init__(self) -> None:
        self.samples: defaultdict[str, list[Sample]] = defaultdict(list)
        self.amounts: dict[str, float] = {}

    def add(self, name: str, sample: Sample) -> Sample:
        print(f"{sample.seconds:8.2f} s  {name}", file=sys.stderr, flush=True)
        self.samples[name].append(sample)
        return sample

    def median(self, name: str, of: str = "seconds") -> float:
        """NaN for a case that was not run."""
        values = [getattr(sample, of) for sample in self.samples.get(name, [])]
        return statistics.median(values) if values else float("nan")
