"""The cache's contents, as text and as JSON."""

from dataclasses import asdict

from topstitch.report.terminal import megabytes, printable
from topstitch.workflows.cache import CacheUsage


def usage_text(usage: CacheUsage, pruned: bool) -> str:
    """Format the cache's size by section, and what pruning freed."""
    lines = [f"Freed {megabytes(usage.freed)}"] if pruned else []
    lines.append(f"{usage.folder}: {megabytes(usage.size)} of {megabytes(usage.limit)}")
    for section in usage.sections:
        entries = "1 entry" if section.entries == 1 else f"{section.entries} entries"
        lines.append(f"  {section.name:<8}{megabytes(section.size):>12}  {entries}")
    return printable("\n".join(lines))


def usage_json(usage: CacheUsage) -> dict[str, object]:
    return {**asdict(usage), "folder": str(usage.folder), "size": usage.size}
