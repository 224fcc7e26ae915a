"""Decide whether a load keeps its connections.

Keeping them saves most of a short request's cost. But some servers close after an answer without
saying so, which would look like a failure. Others serve only so many connections, so kept ones
would shut the other streams out, and most requests would seem to wait in no queue. In a trial,
every stream keeps its connection busy for a time, and must be answered within that time.
"""

from topstitch.serving.load.connection import CLOSED_AT_ONCE
from topstitch.serving.load.samples import Run

# With fewer streams or longer waves, connecting costs too little to show in the figures.
_FEWEST_STREAMS = 256
_LONGEST_WAVE_SECONDS = 10
# Long enough for each stream to begin a second request, and for few to begin a third.
_TRIAL_WAVES = 1.5
_SPARE_SECONDS = 0.5
# A trial of 256 streams would almost surely have met closes that are more common than this.
_RARE = 0.02


def trial_seconds(wave: Run) -> float | None:
    """How long a trial lasts after this warm-up. None unless it was sound, large and quick."""
    seconds = max(sample.finished for sample in wave.samples)
    if len(wave.samples) < _FEWEST_STREAMS or seconds > _LONGEST_WAVE_SECONDS:
        return None
    is_sound = all(sample.is_good for sample in wave.samples)
    return _TRIAL_WAVES * seconds + _SPARE_SECONDS if is_sound else None


def failed_by_rare_closes(run: Run) -> bool:
    """Whether the run's only failures are closes of kept connections that a trial could miss.

    HAProxy makes such closes in front of llama.cpp, which closes after each stream.
    """
    errors = [sample.error for sample in run.samples if not sample.is_good]
    return set(errors) == {CLOSED_AT_ONCE} and len(errors) <= _RARE * len(run.samples)
