"""The layout of `--help`: the commands grouped by task, and each command's examples."""

COMMANDS_BY_TASK = {
    "Start": ("demo", "init", "import"),
    "Write patches": ("edit", "capture", "add", "run"),
    "Build and publish": ("check", "diff", "build", "publish", "export"),
    "Follow upstream": ("status", "bump", "bisect"),
    "Measure a server": ("diagnose", "compare", "sweep"),
    "Deploy and audit": ("promote", "pin", "rollout", "inspect", "verify"),
    "Other": ("cache", "schema"),
}


def epilog(page: str, *examples: str) -> str:
    """Return the end of a command's help: its examples, and its page in the docs."""
    heading = "Examples" if len(examples) > 1 else "Example"
    lines = "\n".join(f"  {example}" for example in examples)
    # \b tells Click not to wrap the paragraph.
    return f"\b\n{heading}:\n{lines}\n\n\b\nDocs: docs/{page}.md"
