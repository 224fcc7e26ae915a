edits:
- diff: changes.diff
