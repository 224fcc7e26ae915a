"""What became of each fix of a sample, and the totals."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

HELD, LACKS = "the release holds it", "refused: the base lacks the code"
ALONE, WITH_OTHERS = "no further commit", "with prerequisites"
FAILS, BREAKS = "its tests fail", "it breaks other tests"
REPRODUCER, OF_PREREQUISITE = "gets a reproducer", "a prerequisite gets a reproducer"
NO_TEST_CODE, CANNOT_JUDGE = "changes no test's code", "its tests cannot judge"
PASSES_ANYWAY, NO_BUG = "passes without it too", "only its prerequisites bring the bug"
_ADDED = (REPRODUCER, OF_PREREQUISITE, NO_TEST_CODE, CANNOT_JUDGE, PASSES_ANYWAY, NO_BUG)


@dataclass(frozen=True)
class FixResult:
    kind: str  # ALONE, WITH_OTHERS, or why nothing was added.
    cpu: float  # The seconds that `add` took, without tests.
    step: str = ""
    at_limit: bool = False  # The search for earlier commits gave up.
    plain: str = ""  # Plain pytest's verdict, if it ran.
    proof: str = ""  # What `add --tests` made of it, if that ran.

    @property
    def labels(self) -> list[str]:
        """The rows of the table that count it, the most general first."""
        plain = self.plain and f"by plain pytest {self.plain}"
        details = (self.step, "; ".join(filter(None, (self.proof, plain))))
        limit = [f"{self.kind}, at the search's limit"] * self.at_limit
        return [self.kind, *limit, *(f"{self.kind}: {each}" for each in details if each)]


def totals(results: Sequence[FixResult]) -> Iterator[str]:
    counts = Counter(label for each in results for label in each.labels)
    yield f"\n| Of {len(results)} pairs | Result |\n|--:|---|"
    yield from (f"| {count} | {label} |" for label, count in sorted(counts.items()))
    merged = counts[ALONE] + counts[WITH_OTHERS]
    shares = {
        "Merged with no further commit": (counts[ALONE], len(results)),
        "Merged with up to three prerequisites": (merged, len(results)),
        "The same, without those refused for absent code": (merged, len(results) - counts[LACKS]),
        **(_by_tests(results) if any(each.plain for each in results) else {}),
    }
    yield "\n| Total | Count | Of | Share |\n|---|--:|--:|--:|"
    for name, (count, of) in shares.items():
        yield f"| {name} | {count} | {of} | {f'{count / of:.0%}' if of else ''} |"
    if results:
        median = statistics.median(each.cpu for each in results)
        yield f"\nThe median `add` took {median:.1f} CPU seconds."


def _by_tests(results: Sequence[FixResult]) -> dict[str, tuple[int, int]]:
    """Each count that needs tests, with the number of results that it is taken from."""

    def plain(kind: str) -> list[bool]:
        verdicts = (each.plain for each in results if each.kind == kind)
        return [each == "wrong" for each in verdicts if each in ("right", "wrong")]

    def added(verdict: str) -> list[bool]:
        return [each.proof in _ADDED for each in results if each.proof and each.plain == verdict]

    proofs = [each.proof for each in results if each.proof not in ("", NO_TEST_CODE)]
    rows = {
        "Wrong, with no further commit": plain(ALONE),
        "Wrong, with prerequisites": plain(WITH_OTHERS),
        "Wrong ones that `--tests` added": added("wrong"),
        "Right ones that `--tests` refused": [not each for each in added("right")],
        "Merged fixes that change a test, and get a reproducer or give a prerequisite one": [
            each in (REPRODUCER, OF_PREREQUISITE) for each in proofs
        ],
        "The same, without those whose bug only prerequisites bring": [
            each in (REPRODUCER, OF_PREREQUISITE) for each in proofs if each != NO_BUG
        ],
        "Those that change a test, and get a reproducer on the fix's own patch": [
            each == REPRODUCER for each in proofs
        ],
    }
    return {name: (sum(each), len(each)) for name, each in rows.items()}
