"""Measure servers one after another. That can take hours, so an early end loses nothing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from topstitch.errors import TopstitchError
from topstitch.serving.measurement import Measurement

# Is given a measurement again whenever it has grown.
Keep = Callable[[Measurement], None]
# Takes the server's name.
Job = Callable[[str, Keep], Measurement]
Outcome = TypeVar("Outcome")


def measure_in_turn(
    jobs: Sequence[tuple[str, Job]],
    outcome: Callable[[tuple[Measurement, ...]], Outcome],
    on_early_end: Callable[[Outcome], object] | None,
) -> Outcome:
    """If an error or Ctrl-C ends it, `on_early_end` first gets whatever has been measured."""
    known = [_unfinished(Measurement(name=name), "before its turn") for name, _ in jobs]

    def keep(index: int, so_far: Measurement) -> None:
        known[index] = _unfinished(so_far, "while it was being measured")

    try:
        for index, (name, job) in enumerate(jobs):
            keep(index, Measurement(name=name))
            known[index] = job(name, partial(keep, index))
    except (KeyboardInterrupt, TopstitchError, OSError):
        if on_early_end and any(each.checks or each.runs for each in known):
            on_early_end(outcome(tuple(known)))
        raise
    return outcome(tuple(known))


def _unfinished(measurement: Measurement, when: str) -> Measurement:
    return replace(measurement, failure=f"the run ended {when}", is_complete=False)
