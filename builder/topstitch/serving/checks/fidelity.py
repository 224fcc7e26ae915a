"""Check by log probabilities that the candidate serves the same model as the baseline.

Two answers can be compared for as long as their tokens agree, and at the first that differs: up to
there, both servers had read the same text.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from topstitch.serving.checks.faults import Fault, FaultKind
from topstitch.serving.checks.recording import TOP, Recording, Trace
from topstitch.serving.checks.results import Case, CheckResult
from topstitch.serving.checks.significance import ALPHA, chance_of_so_much_worse
from topstitch.serving.client.answer import Token

# The candidate may drift this many times as far as the baseline does from itself.
_MARGIN = 2
# A baseline that drifts from itself by more than this is too noisy to compare with.
_MOST_NOISE = 0.15
# Where a list's first and last log probabilities are this close, rounding decides what is on it.
_TIE = 0.25
_FEWEST_TOKENS = 16
# A stop token as servers spell it: empty, or like `<|im_end|>` and `[EOS]`.
_STOP_TOKEN = re.compile(r"|<.+>|\[.+\]")


@dataclass(frozen=True)
class Drift:
    """The mean share of probability that moved to other tokens, over some of the answers."""

    where: str
    tokens: int
    mean: float


@dataclass(frozen=True)
class FidelityResult:
    """Whether a candidate's token probabilities stay close to the baseline's, and by how much."""

    summary: str
    passed: bool | None = None  # None where it could not be judged.
    drifts: tuple[Drift, ...] = ()
    noise: float | None = None  # The baseline's drift from itself.
    limit: float | None = None
    identical: int = 0  # Answers with the same text on both sides.
    cases: tuple[Case, ...] = ()

    @property
    def details(self) -> str:
        """The summary with the first flagged answers, or why fidelity was not judged."""
        if self.passed is None:
            return f"fidelity was not judged: {self.summary}"
        return self.check.details

    @property
    def check(self) -> CheckResult:
        """This result in the form that the other checks have."""
        return CheckResult("fidelity", bool(self.passed), self.summary, self.cases)


@dataclass(frozen=True)
class _Pair:
    """Two answers to one prompt."""

    old: Trace
    new: Trace
    moved: list[float]  # For each token that could be compared.
    stray: Fault | None  # Set if they diverge at a token outside the other side's top list.

    @property
    def breakage(self) -> Fault | None:
        """The fault of the new answer by itself, if any. Loops are counted separately."""
        if self.new.fault and not _loops(self.new):
            return self.new.fault
        if any(token.top is None for token in self.new.tokens):
            return Fault(FaultKind.UNFAITHFUL, "its log probabilities are not numbers")
        return None


def judge_fidelity(baseline: Recording, candidate: Recording) -> FidelityResult:
    """Compare two servers' recordings, allowing for the baseline's drift between its own runs."""
    refused = sorted({*candidate.refused_fields} - {*baseline.refused_fields})
    if refused and _has_answered(baseline):
        return FidelityResult(f"it refuses `{refused[0]}`, which the baseline accepts", False)
    if baseline.lack:
        return FidelityResult(f"the baseline {baseline.lack}")
    if candidate.lack and _has_answered(baseline):
        return FidelityResult(f"it {candidate.lack}, and the baseline does", False)
    # Skip prompts on which the baseline is faulty: a candidate that fixes them has to differ.
    sound = [
        index
        for index, both in enumerate(zip(baseline.alone, baseline.batched, strict=True))
        if all(map(_is_sound, both))
    ]
    if 2 * len(sound) <= len(baseline.alone):
        return FidelityResult("half or more of the baseline's own answers are faulty")
    own = [_pair(baseline.alone[index], baseline.batched[index]) for index in sound]
    noise = _drift("", own)
    if noise.tokens < _FEWEST_TOKENS:
        return FidelityResult(f"the baseline's two runs have only {noise.tokens} tokens in common")
    if noise.mean > _MOST_NOISE:
        return FidelityResult(f"the baseline drifts by {noise.mean:.1%} from itself")
    alone = [_pair(baseline.alone[index], candidate.alone[index]) for index in sound]
    batched = [_pair(baseline.batched[index], candidate.batched[index]) for index in sound]
    limit = max(baseline.options.tolerance, _MARGIN * noise.mean)
    own_strays = sum(bool(pair.stray) for pair in own)
    loops_more = _loops_more(baseline, candidate)
    return _verdict(alone, batched, noise.mean, limit, own_strays, loops_more)


def _verdict(
    alone: list[_Pair],
    batched: list[_Pair],
    noise: float,
    limit: float,
    own_strays: int,
    loops_more: bool,
) -> FidelityResult:
    """Pass or fail the candidate on its drift, its unlikely tokens and its broken answers."""
    pairs = [*alone, *batched]
    # Each group is measured separately, so that a fault in one is not averaged away.
    groups = {
        "one at a time": alone,
        "in a batch": batched,
        "after a shared prefix": [pair for pair in pairs if pair.old.shares_prefix],
    }
    drifts = tuple(_drift(where, group) for where, group in groups.items())
    worst = max(drifts, key=lambda drift: drift.mean * (drift.tokens >= _FEWEST_TOKENS))
    has_drifted = worst.mean > limit
    strays = sum(bool(pair.stray) for pair in pairs)
    # There are twice as many pairs as the baseline has with itself.
    has_strayed = strays > 2 * _MARGIN * own_strays

    def breakage(pair: _Pair) -> Fault | None:
        """Return the fault that the candidate's answer has and the baseline's lacks, if any."""
        return pair.breakage or (pair.new.fault if loops_more else None)

    broken = list(filter(None, map(breakage, pairs)))
    passed = not (has_drifted or has_strayed or broken)
    if passed and min(drift.tokens for drift in drifts[:2]) < _FEWEST_TOKENS:
        return FidelityResult("the candidate gives log probabilities for too few tokens")

    def fault(pair: _Pair) -> Fault | None:
        """Return the fault to report for a pair of answers: broken, strayed or drifted."""
        if breakage(pair) or (has_strayed and pair.stray):
            return breakage(pair) or pair.stray
        if has_drifted and pair.moved and (mean := fmean(pair.moved)) > limit:
            return Fault(FaultKind.UNFAITHFUL, f"its probabilities drift by {mean:.1%}")
        return None

    parts = [
        f"probabilities drift by {worst.mean:.2%} {worst.where}, over {worst.tokens:,} tokens"
        f" (the limit is {limit:.2%}; the baseline drifts by {noise:.2%} from itself)",
        f"{strays} of {len(pairs)} answers part on a token outside the other side's top {TOP}",
        *([f"{len(broken)} are broken ({broken[0].message})"] if broken else []),
    ]
    identical = sum(pair.old.text == pair.new.text for pair in pairs)
    cases = tuple(Case.of(pair.new.prompt, pair.new.text, fault(pair)) for pair in pairs)
    return FidelityResult("; ".join(parts), passed, drifts, noise, limit, identical, cases)


def _has_answered(recording: Recording) -> bool:
    """Whether the server answered at all. One that fails every request has accepted nothing."""
    return bool(recording.lack) or any(trace.tokens for trace in recording.traces)


def _is_sound(trace: Trace) -> bool:
    """Whether an answer has no fault, and has log probabilities for every token."""
    return not trace.fault and all(token.top is not None for token in trace.tokens)


def _loops(trace: Trace) -> bool:
    """Whether an answer's fault is that it repeats itself."""
    return trace.fault is not None and trace.fault.kind is FaultKind.LOOP


def _loops_more(baseline: Recording, candidate: Recording) -> bool:
    """Whether the candidate loops on significantly more prompts than the baseline.

    A working small model loops now and then, so a few looping prompts prove nothing.
    """

    def looping(side: Recording) -> set[int]:
        """Return the indexes of the prompts whose answer loops, alone or in a batch."""
        both = enumerate(zip(side.alone, side.batched, strict=True))
        return {prompt for prompt, traces in both if any(map(_loops, traces))}

    old, new = looping(baseline), looping(candidate)
    chance = chance_of_so_much_worse(len(new - old), len(old - new))
    return chance < ALPHA or 2 * len(new - old) > len(baseline.alone)


def _drift(where: str, pairs: Sequence[_Pair]) -> Drift:
    """Return the mean share of probability that moved, over the tokens of these pairs."""
    moved = [each for pair in pairs for each in pair.moved]
    return Drift(where, len(moved), fmean(moved) if moved else 0)


def _pair(old: Trace, new: Trace) -> _Pair:
    """Compare two answers token by token, up to the first token that differs."""
    moved, stray = [], None
    for position, (ours, theirs) in enumerate(zip(old.tokens, new.tokens, strict=False), 1):
        # A token that was drafted by speculative decoding may come with no list.
        if ours.top and theirs.top:
            moved.append(_moved(ours.top, theirs.top))
        if ours.text != theirs.text:
            if _rules_out(ours, theirs.text) or _rules_out(theirs, ours.text):
                message = f"token {position} is {theirs.text!r}, and the baseline's {ours.text!r}"
                stray = Fault(FaultKind.UNFAITHFUL, f"{message}: not in each other's top {TOP}")
            break
    else:
        stray = _early_end(old, new)
    return _Pair(old, new, moved, stray)


def _early_end(old: Trace, new: Trace) -> Fault | None:
    """Return a fault if one answer ends where the other gave no stop token a place in its top list.

    The lengths are compared because not every server lists the stop token that it chose.
    """
    short, long = sorted((old.tokens, new.tokens), key=len)
    if len(short) == len(long) or old.text == new.text:
        return None
    following = long[len(short)]
    stop = next(filter(_STOP_TOKEN.fullmatch, following.top or ()), "")
    if not _rules_out(following, stop):
        return None
    side = "the baseline" if short is old.tokens else "it"
    message = f"{side} ends after {len(short)} tokens, which is not in the other's top {TOP}"
    return Fault(FaultKind.UNFAITHFUL, message)


def _rules_out(token: Token, text: str) -> bool:
    """Whether `text` is missing from the token's list of likeliest alternatives.

    This is the rule of vLLM's own model tests (`check_logprobs_close`), except that a list of near
    ties rules nothing out.
    """
    top = token.top or {}
    return bool(top) and text not in top and max(top.values()) - min(top.values()) > _TIE


def _moved(ours: dict[str, float], theirs: dict[str, float]) -> float:
    """Estimate the total variation distance between two lists of top log probabilities."""
    changes = [
        # A token that a list lacks is at most as likely as that list's last.
        math.exp(ours.get(text, min(*ours.values(), theirs.get(text, 0))))
        - math.exp(theirs.get(text, min(*theirs.values(), ours.get(text, 0))))
        for text in ours.keys() | theirs.keys()
    ]
    # What the listed tokens lose in all, the unlisted ones gain.
    return (sum(map(abs, changes)) + abs(sum(changes))) / 2
