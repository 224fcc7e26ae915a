"""The results of `status` on several recipes: each base once, and then each patch once."""

from collections import defaultdict
from collections.abc import Iterable

from topstitch.report.status_words import (
    advice_block,
    advice_markdown,
    advice_text,
    age_text,
    link_markdown,
    link_state,
    newest_text,
    on_bases,
    presence,
    remarks,
    upstream_states,
)
from topstitch.report.tables import markdown_table, markdown_text, text_table
from topstitch.tracking.results import Advice, PatchSummary, Status


def text_blocks(status: Status) -> list[str]:
    """Format the status of several recipes as text, with one row for each patch."""
    bases = [f"{base}\n  {newest}\n  For {used}." for base, newest, used in _bases(status)]
    rows = [["patch", "upstream", "recipes", "age", "advice"]]
    for patch in status.patches:
        count = f"{len(patch.recipes)} of {len(status.recipes)}"
        rows.append(
            [
                patch.name,
                upstream_states(patch.first),
                count,
                age_text(patch.first),
                advice_text(patch),
            ]
        )
    table = "\n".join(text_table(rows)) if status.patches else "There are no patches."
    details = (_patch_text(patch, status) for patch in status.patches if _has_news(patch))
    return ["\n".join(bases), table, *details]


def markdown_blocks(status: Status) -> list[str]:
    """Format the status of several recipes as Markdown, with one row for each patch."""
    bases = (
        markdown_text(f"{base}, for {used}. {newest}") for base, newest, used in _bases(status)
    )
    blocks = ["\n".join(f"- {base}" for base in bases)]
    if any(result.errors for result in status.results):
        blocks.append("Some facts could not be found; the job's log says why.")
    rows = [["Patch", "Upstream", "On the bases", "Carried since", "Advice"]]
    for patch in status.patches:
        rows.append(
            [
                markdown_text(patch.name),
                "<br>".join(map(link_markdown, patch.first.upstream)) or "none",
                "<br>".join(map(markdown_text, _states(patch, status))),
                str(patch.first.added or "-"),
                advice_markdown(patch, _remarks(patch)),
            ]
        )
    return [*blocks, "\n".join(markdown_table(rows)) if status.patches else "There are no patches."]


def _bases(status: Status) -> list[tuple[str, str, str]]:
    """Each base, what is known of a newer one, and the recipes that have it."""
    recipes: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for result in status.results:
        recipes[result.base.partition("@sha256:")[0], newest_text(result)].append(result.recipe)
    return [(base, newest, _named(used, status)) for (base, newest), used in recipes.items()]


def _has_news(patch: PatchSummary) -> bool:
    """Whether a patch has anything to report beyond its row in the table."""
    is_kept = all(use.advice is Advice.KEEP for _, use in patch.uses)
    return not is_kept or bool(patch.first.upstream or _remarks(patch) or _bug_reasons(patch))


def _patch_text(patch: PatchSummary, status: Status) -> str:
    """Format a patch's advice, with its links, its states and remarks below it."""
    details = [f"{link.url}: {link_state(link)}" for link in patch.first.upstream]
    details += [*_states(patch, status), *_remarks(patch), *_bug_reasons(patch)]
    return advice_block(patch, details)


def _states(patch: PatchSummary, status: Status) -> list[str]:
    """Describe the patch's states on the bases, in one line for recipes that have the same."""
    recipes: defaultdict[str, list[str]] = defaultdict(list)
    for recipe, use in patch.uses:
        recipes["; ".join(f"on {on.tag} {presence(on)}" for on in on_bases(use))].append(recipe)
    return [f"{_named(used, status)}: {states}" for states, used in recipes.items()]


def _remarks(patch: PatchSummary) -> list[str]:
    """Gather the remarks on a patch from all its recipes, without repeats."""
    return list(dict.fromkeys(remark for _, use in patch.uses for remark in remarks(use)))


def _bug_reasons(patch: PatchSummary) -> list[str]:
    """Gather what a patch's reproducer said on each base, without repeats."""
    found = (on for _, use in patch.uses for on in on_bases(use) if on.bug_reason)
    return list(dict.fromkeys(f"on {on.tag}: {on.bug_reason}" for on in found))


def _named(recipes: Iterable[str], status: Status) -> str:
    """List recipes by name, or say "all recipes"."""
    names = list(dict.fromkeys(recipes))
    return "all recipes" if len(names) == len(status.recipes) else ", ".join(names)
