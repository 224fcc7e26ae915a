"""Decide whether a difference between two sets of repeats is more than their noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, variance
from typing import Literal

MOST_REPEATS = 1000
_CONFIDENCE = NormalDist().inv_cdf(0.975)
_POWER = NormalDist().inv_cdf(0.8)
# How many times more repeats a rank test needs than a test of means.
_RANK_COST = math.pi / 3
# Smaller changes count as this one, since no number of repeats could confirm a change of zero.
_SMALLEST_CHANGE = math.log(1.02)
_FIRST_TO_NARROW = 5
# Student's t at 95%, by the number of repeats on a side.
_T_FOR_FEW = {2: 4.30, 3: 2.78}


@dataclass(frozen=True)
class Noise:
    """The range of a change over the repeats, in percent."""

    verdict: Literal["beyond noise", "within noise", "noise unknown"]
    low: float
    high: float
    repeats_to_settle: int | None = None  # Only within noise.

    @property
    def is_unknown(self) -> bool:
        return self.verdict == "noise unknown"


def noise_of(old: Sequence[float], new: Sequence[float]) -> Noise:
    """Estimate the range of the change from `old` to `new`, and whether it is beyond noise.

    The range runs from the least to the most favourable pair of repeats. That could only widen with
    more repeats, so from five on, it leaves out as many extreme pairs as the Mann-Whitney test
    allows at 95%. With two or three, equal servers often miss each other's range by luck, so
    Student's t must agree.
    """
    changes = sorted(100 * (after / before - 1) for before in old for after in new)
    pairs = len(changes)
    deviation = math.sqrt(pairs * (len(old) + len(new) + 1) / 12)
    spare = max(0, math.floor(pairs / 2 - _CONFIDENCE * deviation - 0.5))
    low, high = changes[spare], changes[-1 - spare]
    if min(len(old), len(new)) < 2:
        return Noise("noise unknown", low, high)
    if not low <= 0 <= high and (t := _T_FOR_FEW.get(min(len(old), len(new)))):
        least, most = _interval(old, new, t)
        low, high = (least, most) if least <= 0 <= most else (low, high)
    if low <= 0 <= high:
        return Noise("within noise", low, high, _repeats_to_settle(old, new))
    return Noise("beyond noise", low, high)


def _in_logarithms(old: Sequence[float], new: Sequence[float]) -> tuple[float, float, float]:
    """Return the change of the mean and each side's variance, all computed on logarithms."""
    before, after = [*map(math.log, old)], [*map(math.log, new)]
    return fmean(after) - fmean(before), variance(before), variance(after)


def _interval(old: Sequence[float], new: Sequence[float], t: float) -> tuple[float, float]:
    """Return Student's t interval for the change, in percent."""
    change, before, after = _in_logarithms(old, new)
    margin = t * math.sqrt(before / len(old) + after / len(new))
    return 100 * math.expm1(change - margin), 100 * math.expm1(change + margin)


def _repeats_to_settle(old: Sequence[float], new: Sequence[float]) -> int:
    """Estimate how many repeats would confirm a change of the observed size, with 80% power."""
    change, before, after = _in_logarithms(old, new)
    size = max(abs(change), _SMALLEST_CHANGE)
    needed = math.ceil(_RANK_COST * (before + after) * ((_CONFIDENCE + _POWER) / size) ** 2)
    return max(needed, len(old) + 1, _FIRST_TO_NARROW)
