"""Time commands, and keep their samples by name."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak_bytes: int = 0
    output: str = field(default="", repr=False)


def timed(command: Sequence[object], env: Mapping[str, object] | None = None) -> Sample:
    """From the start of the process to its end. A command that fails ends the benchmark."""
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen([*map(str, command)], env=environment, stdout=out, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        errors.seek(0)
        if process.returncode:
            raise SystemExit(f"{command} failed:\n{out.read()}\n{errors.read()}")
        return Sample(seconds, usage.ru_maxrss * 1024, out.read())


class Figures:
    def __init__(self) -> None:
        self.samples: defaultdict[str, list[Sample]] = defaultdict(list)
        self.amounts: dict[str, float] = {}

    def add(self, name: str, sample: Sample) -> Sample:
        print(f"{sample.seconds:8.2f} s  {name}", file=sys.stderr, flush=True)
        self.samples[name].append(sample)
        return sample

    def median(self, name: str) -> float:
        """NaN for a case that was not run."""
        seconds = [sample.seconds for sample in self.samples.get(name, [])]
        return statistics.median(seconds) if seconds else float("nan")
