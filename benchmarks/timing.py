"""Time commands, and keep their samples by name."""

import os
import re
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak_bytes: int = 0
    output: str = field(default="", repr=False)
    fetched_bytes: int = 0
    disk_bytes: int = 0


def timed(
    command: Sequence[object], env: Mapping[str, object] | None = None, code: int = 0
) -> Sample:
    """From the start of the process to its end. Any exit code but `code` ends the benchmark."""
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    start, pipe = time.perf_counter(), subprocess.PIPE
    with (
        subprocess.Popen(
            list(map(str, command)), env=environment, stdout=pipe, stderr=pipe, text=True
        ) as process,
        ThreadPoolExecutor(1) as pool,
    ):
        peak = pool.submit(_peak_bytes, process.pid)
        output, errors = process.communicate()
        seconds = time.perf_counter() - start
    if process.returncode != code:
        raise SystemExit(f"{command} exited with {process.returncode}:\n{output}\n{errors}")
    return Sample(seconds, peak.result(), output)


def _peak_bytes(pid: int) -> int:
    """Of the process itself, until it ends. `getrusage` would count a test that it starts."""
    peak, status = 0, Path(f"/proc/{pid}/status")
    with suppress(OSError):
        while found := re.search(r"VmHWM:\s*(\d+)", status.read_text()):
            peak = int(found[1]) * 1024
            time.sleep(_POLL_SECONDS)
    return peak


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
