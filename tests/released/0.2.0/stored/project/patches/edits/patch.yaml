edits:
- diff: settings.diff
  root: app
- file: app/core.py
  replace: LIMIT = 1
  with: LIMIT = 2
  count: 1
- file: app/core.py
  replace: '"server-(\d)"'
  with: '"patched-\1"'
  regex: true
- file: app/core.py
  remove_call: logger.info
  within: forward
- file: app/core.py
  rewrite: sorted($ITEMS)
  with: list($ITEMS)
- file: app/added.py
  add: added.py
- file: /etc/app.conf
  add: app.conf
  mode: '600'
  replaces_sha256: 126518b435ff0a5e51cbdbef2778506c3a8e1532646a378db6c601b5f1f2ea56
- file: app/unused.py
  delete: true
summary: Make one edit of each kind
upstream:
- https://example.com/issues/1
review_by: '2099-01-01'
reproducer:
  run:
  - python3
  - -c
  - import app.added
  fails_with: added
