"""Confidence bounds and significance tests for fault rates."""

import math

ALPHA = 0.05


def fault_rate_bound(faults: int, total: int) -> float:
    """The exact (Clopper-Pearson) one-sided 95% upper bound on the true rate."""
    low, high = faults / total, 1.0
    while high - low > 1e-9:
        middle = (low + high) / 2
        low, high = (middle, high) if _at_most(faults, total, middle) > ALPHA else (low, middle)
    return high


def chance_of_so_much_worse(only_candidate: int, only_baseline: int) -> float:
    """McNemar's exact one-sided test, from the prompts on which just one side was faulty."""
    return min(1.0, _at_most(only_baseline, only_baseline + only_candidate, 0.5))


def chance_of_so_uneven(old_faults: int, old_runs: int, new_faults: int, new_runs: int) -> float:
    """Fisher's exact one-sided test: how often luck puts this many faults on the new side."""
    faults = old_faults + new_faults
    ways = sum(
        math.comb(new_runs, count) * math.comb(old_runs, faults - count)
        for count in range(new_faults, faults + 1)
    )
    return ways / math.comb(old_runs + new_runs, faults)


def _at_most(count: int, total: int, rate: float) -> float:
    """The chance of at most `count` successes. Logarithms keep large samples from overflowing."""
    return sum(
        math.exp(
            math.lgamma(total + 1)
            - math.lgamma(k + 1)
            - math.lgamma(total - k + 1)
            + k * math.log(rate)
            + (total - k) * math.log1p(-rate)
        )
        for k in range(count + 1)
    )
