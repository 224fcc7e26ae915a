"""Edits take a view of files and return changes. They know nothing of tar, Docker or HTTP."""
