"""Move a Compose project's running replicas to the pinned image, one at a time."""
