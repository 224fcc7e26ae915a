edits:
- file: app/core.py
  replace: LIMIT = 1
  with: LIMIT = 2
