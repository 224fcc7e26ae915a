"""Findings on every file that vLLM 0.26.0 changes, each as a one-file backport to 0.25.1.

Errors that neither judge can confirm are printed, to be read.
"""

import argparse
import os
import pickle
import re
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import topstitch
from benchmarks.backports import importing, members, reading
from benchmarks.backports.material import NEW, OLD, backport, changed_files, files_of
from tests.support.images import SITE
from topstitch.bases.reader import BaseReader
from topstitch.plan.plan import make_plan
from topstitch.progress import SILENT
from topstitch.recipe.recipe import load_recipe
from topstitch.results.findings import Finding
from topstitch.store.cache import Cache

_MISSING = re.compile(r"`(vllm[\w.]*)` has no `(\w+)`|there is no module `(vllm[\w.]+)`")


def checked(folder: Path, path: str) -> tuple[tuple[Finding, ...], float]:
    """The findings, and the seconds that they added."""
    kept = folder / f"{path.replace('/', '.')}.pickle"
    if not kept.exists():
        with tempfile.TemporaryDirectory() as project:
            recipe = load_recipe(backport(Path(project), path))
            plan = make_plan(recipe, recipe.bases[0], BaseReader(Cache.default(), SILENT), SILENT)
            if plan.result.exit_code:
                raise topstitch.CheckError(f"{path} does not apply: {plan.result.patches}")
            start = time.perf_counter()
            findings = plan.judged.patches[0].findings
            kept.write_bytes(pickle.dumps((findings, time.perf_counter() - start)))
    return pickle.loads(kept.read_bytes())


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("topstitch-reports/findings"))
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["TOPSTITCH_CACHE_DIR"] = str(folder / "cache")
    results = {path: checked(folder, path) for path in changed_files()}
    errors = {path: [f for f in found if f.is_error] for path, (found, _) in results.items()}
    claims = {claim for found in errors.values() for each in found if (claim := claim_of(each))}
    imported = importing.ask(claims.union(*map(new_imports, results)))

    counts = Counter[str]()
    for path, found in errors.items():
        after = {**files_of(OLD), path: files_of(NEW)[path]}
        said = {(each.file.removeprefix(f"{SITE}/"), claim_of(each)) for each in found}
        for file, (module, name) in sorted(broken_imports(path, imported)):
            is_caught = any(
                at == file
                and claim
                and f"{module}.{name}.".startswith(".".join(claim).rstrip(".") + ".")
                for at, claim in said
            )
            counts[f"broken imports {'caught' if is_caught else 'missed'}"] += 1
            if not is_caught:
                print(f"missed: {path}: {file} imports {module} {name}")
        for each in found:
            claim = claim_of(each)
            if claim and claim[0] != reading.module_of(path) and imported[claim] is not None:
                verdict = "refuted" if imported[claim] else "confirmed by importing"
            elif claim:
                verdict = "refuted" if reading.has(after, *claim) else "confirmed by parsing"
            else:
                file = each.file.removeprefix(f"{SITE}/")
                is_so = members.confirms(after, file, each.line, each.kind, each.message)
                verdict = "confirmed by parsing" if is_so else "to be read"
            counts[f"{each.kind} errors {verdict}"] += 1
            if not verdict.startswith("confirmed"):
                print(f"{verdict}: {path}: {str(each).removeprefix(f'{SITE}/')}")
    counts["backports"], counts["backports with an error"] = (
        len(errors),
        sum(map(bool, errors.values())),
    )
    counts["warnings"] = sum(not f.is_error for found, _ in results.values() for f in found)
    print(
        "\n| Count | Of |\n|--:|---|",
        *(f"| {n} | {what} |" for what, n in sorted(counts.items())),
        sep="\n",
    )
    cuts = statistics.quantiles((seconds for _, seconds in results.values()), n=20)
    print(f"\nAdded: {cuts[9]:.2f} s at the median, {cuts[18]:.2f} s at the 95th percentile.")


if __name__ == "__main__":
    main()
