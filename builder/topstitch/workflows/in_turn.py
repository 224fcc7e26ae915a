"""Measure servers one after another. That can take hours, so an early end loses nothing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from topstitch.errors import TopstitchError
from topstitch.serving.measurement import Measurement

# Is given a measurement again whenever it has grown.
Keep = Callable[[Measurement], None]
# Takes the server's name.
Job = Callable[[str, Keep], Measurement]
Measurements = tuple[Measurement, ...]


def measure_in_turn(
    jobs: Sequence[tuple[str, Job]], salvage: Callable[[Measurements], object]
) -> Measurements:
    """If an error or Ctrl-C ends it, `salvage` first gets what is known, unless that is nothing."""
    known = [Measurement(name=name, failure="the run ended before its turn") for name, _ in jobs]

    def keep(index: int, so_far: Measurement) -> None:
        known[index] = replace(so_far, failure="the run ended while it was being measured")

    try:
        for index, (name, job) in enumerate(jobs):
            keep(index, Measurement(name=name))
            known[index] = job(name, partial(keep, index))
    except (KeyboardInterrupt, TopstitchError, OSError):
        if any(each.checks or each.runs for each in known):
            salvage(tuple(known))
        raise
    return tuple(known)
