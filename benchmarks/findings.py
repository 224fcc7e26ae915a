"""Findings on every file that vLLM 0.26.0 changes, each as a one-file backport to 0.25.1.

What the findings miss, and errors that no judge can confirm, are printed, to be read.
"""

import argparse
import gc
import os
import pickle
import re
import statistics
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import topstitch
from benchmarks.backports import importing, interfaces, members, reading
from benchmarks.backports.material import NEW, OLD, changed_files, files_of
from benchmarks.backports.recipes import backport
from tests.support.images import SITE
from tests.support.project import TOPSTITCH
from topstitch.results.findings import Finding

_TIMED_EVERY = 25
_MISSING = re.compile(r"`(vllm[\w.]*)` has no `(\w+)`|there is no module `(vllm[\w.]+)`")


def checked(folder: Path, path: str) -> tuple[Finding, ...]:
    """A backport's findings. They are kept, so that an interrupted run goes on where it was."""
    kept = folder / f"{path.replace('/', '.')}.pickle"
    if not kept.exists():
        with tempfile.TemporaryDirectory() as project:
            (result,) = topstitch.check(backport(Path(project), path))
        if result.error or not result.patches[0].state.is_fine:
            raise topstitch.CheckError(f"{path} does not apply: {result}")
        kept.write_bytes(pickle.dumps(result.patches[0].findings))
    return pickle.loads(kept.read_bytes())


def cpu_seconds(path: str) -> float:
    """What a whole `topstitch check` of a backport costs, in a process of its own."""
    with tempfile.TemporaryDirectory() as project:
        command, start = [*TOPSTITCH, "check", backport(Path(project), path)], sum(os.times()[2:4])
        subprocess.run(command, capture_output=True)
        return sum(os.times()[2:4]) - start


def new_imports(path: str) -> set[reading.Import]:
    old, new = (reading.imports_of(path, files_of(version)[path]) for version in (OLD, NEW))
    return set(new - old)


def broken_imports(path: str, imported: dict) -> set[tuple[str, reading.Import]]:
    """By the judges: each file with an import that fails only after the backport."""
    old, own = files_of(OLD), reading.module_of(path)
    after = {**old, path: files_of(NEW)[path]}

    def resolves(each: reading.Import) -> bool:
        answer = None if each[0] == own else imported.get(each)
        return reading.has(after, *each) if answer is None else answer

    broken = {(path, each) for each in new_imports(path) if not resolves(each)}
    for user, source in old.items():
        if user.endswith(".py") and user != path:
            uses = (each for each in reading.imports_of(user, source) if each[0] == own)
            broken |= {(user, e) for e in uses if reading.has(old, *e) and not resolves(e)}
    return broken


def claim_of(finding: Finding) -> reading.Import | None:
    found = _MISSING.match(finding.message)
    return found and (found[1] or found[3], found[2] or "")


def count_imports(path: str, errors: list[Finding], imported: dict) -> Iterator[str]:
    said = {(each.file.removeprefix(f"{SITE}/"), claim_of(each)) for each in errors}
    for file, (module, name) in sorted(broken_imports(path, imported)):
        claims = (".".join(claim).rstrip(".") for at, claim in said if at == file and claim)
        is_caught = any(f"{module}.{name}.".startswith(f"{claim}.") for claim in claims)
        yield f"broken imports: {'error' if is_caught else 'missed'}"
        if not is_caught:
            print(f"missed: {path}: {file} imports {module} {name}")


def count_uses(path: str, findings: tuple[Finding, ...]) -> Iterator[str]:
    for use in sorted(interfaces.broken_uses(path), key=str):
        here = (each for each in findings if each.file == f"{SITE}/{use.file}")
        if use.kind == "calls":
            said = [each for each in here if each.kind == "bad-call" and each.line in use.lines]
        else:
            said = [each for each in here if f"`{use.name}`" in each.message]
        outcome = min((each.severity for each in said), default="missed")
        yield f"broken {use.kind}: {outcome}"
        if not said:
            print(f"missed: {path}: {use.file}:{use.lines.start} uses {use.name}")


def count_errors(path: str, errors: list[Finding], imported: dict) -> Iterator[str]:
    after = {**files_of(OLD), path: files_of(NEW)[path]}
    for each in errors:
        claim, file = claim_of(each), each.file.removeprefix(f"{SITE}/")
        if claim and claim[0] != reading.module_of(path) and imported[claim] is not None:
            verdict = "refuted" if imported[claim] else "confirmed by importing"
        elif claim:
            verdict = "refuted" if reading.has(after, *claim) else "confirmed by parsing"
        else:
            uses = (it for it in interfaces.broken_uses(path) if it.kind == "calls")
            is_so = each.kind == "bad-call" and any(
                it.file == file and each.line in it.lines for it in uses
            )
            is_so = is_so or members.confirms(after, file, each.line, each.kind, each.message)
            verdict = "confirmed by parsing" if is_so else "to be read"
        yield f"{each.kind} errors {verdict}"
        if not verdict.startswith("confirmed"):
            print(f"{verdict}: {path}: {str(each).removeprefix(f'{SITE}/')}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("topstitch-reports/findings"))
    parser.add_argument("--every", type=int, default=1, help="take only every nth file")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    os.environ["TOPSTITCH_CACHE_DIR"] = str(options.folder / "cache")
    gc.set_threshold(1_000_000)  # Collecting among the kept syntax trees takes much of the time.
    results = {path: checked(options.folder, path) for path in changed_files()[:: options.every]}
    errors = {path: [each for each in found if each.is_error] for path, found in results.items()}
    claims = {claim for found in errors.values() for each in found if (claim := claim_of(each))}
    imported = importing.ask(claims.union(*map(new_imports, results)))

    counts = Counter({"backports": len(errors)})
    for path, found in results.items():
        counts.update(count_imports(path, errors[path], imported))
        counts.update(count_uses(path, found))
        counts.update(count_errors(path, errors[path], imported))
        counts["backports with an error"] += bool(errors[path])
        counts["warnings"] += len(found) - len(errors[path])
    rows = (f"| {number} | {what} |" for what, number in sorted(counts.items()))
    print("\n| Count | Of |\n|--:|---|", *rows, sep="\n")
    seconds = sorted(map(cpu_seconds, list(results)[::_TIMED_EVERY]))
    median = statistics.median(seconds)
    print(f"\nCPU time of `check`: median {median:.1f} s, most {seconds[-1]:.1f} s.")


if __name__ == "__main__":
    main()
