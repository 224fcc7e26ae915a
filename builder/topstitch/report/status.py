"""The results of `status` for a terminal, and as Markdown that changes only when the facts do."""

from topstitch.report.status_by_patch import markdown_blocks, text_blocks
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
from topstitch.report.terminal import printable
from topstitch.tracking.results import PatchStatus, RecipeStatus, Status

_UNUSED = "Patches that no recipe uses"


def status_text(status: Status) -> str:
    """Format the result of `status`, by patch if there are several recipes."""
    if len(status.recipes) > 1:
        blocks = text_blocks(status)
    else:
        blocks = [block for result in status.results for block in _recipe_text(result)]
    if status.unused:
        blocks.append("\n  ".join([f"{_UNUSED}:", *status.unused]))
    return printable("\n\n".join(blocks))


def status_markdown(status: Status) -> str:
    """Format the status as Markdown that stays the same while the facts do.

    It leaves out the time, ages, digests, logs and error texts, which differ from run to run.
    """
    blocks = ["## Patch status"]
    if len(status.recipes) > 1:
        blocks += markdown_blocks(status)
    else:
        blocks += (block for result in status.results for block in _recipe_markdown(result))
    if status.unused:
        blocks += [f"### {_UNUSED}", "\n".join(f"- {markdown_text(p)}" for p in status.unused)]
    return "\n\n".join(blocks)


def _recipe_text(result: RecipeStatus) -> list[str]:
    """Format one recipe's status on a base as blocks of text, with a table of its patches."""
    title = f"{result.recipe} on {result.base}\n  {newest_text(result)}"
    if not result.patches:
        return [f"{title}\n  It has no patches."]
    rows = [["patch", "upstream", *_base_headers(result), "age", "advice"]]
    for patch in result.patches:
        states, age = upstream_states(patch), age_text(patch)
        rows.append([patch.name, states, *map(presence, on_bases(patch)), age, advice_text(patch)])
    return [title, "\n".join(text_table(rows)), *map(_patch_text, result.patches)]


def _patch_text(patch: PatchStatus) -> str:
    """Format a patch's advice, with its upstream links and remarks below it."""
    details = [f"{link.url}: {link_state(link)}" for link in patch.upstream]
    details += remarks(patch)
    details += [f"on {each.tag}: {each.bug_reason}" for each in on_bases(patch) if each.bug_reason]
    return advice_block(patch, details)


def _recipe_markdown(result: RecipeStatus) -> list[str]:
    """Format one recipe's status on a base as blocks of Markdown."""
    base = result.base.partition("@sha256:")[0]
    blocks = [
        f"### {markdown_text(f'{result.recipe} on {base}')}",
        markdown_text(newest_text(result)),
    ]
    if result.errors:
        blocks.append("Some facts could not be found; the job's log says why.")
    if not result.patches:
        return [*blocks, "It has no patches."]
    headers = map(markdown_text, _base_headers(result))
    rows = [["Patch", "Upstream", *headers, "Carried since", "Advice"]]
    for patch in result.patches:
        rows.append(
            [
                markdown_text(patch.name),
                "<br>".join(map(link_markdown, patch.upstream)) or "none",
                *map(presence, on_bases(patch)),
                str(patch.added or "-"),
                advice_markdown(patch, remarks(patch)),
            ]
        )
    return [*blocks, "\n".join(markdown_table(rows))]


def _base_headers(result: RecipeStatus) -> list[str]:
    """Return the table's column headings for the bases that were tried."""
    return [f"on {found.tag}" for found in on_bases(result.patches[0])]
