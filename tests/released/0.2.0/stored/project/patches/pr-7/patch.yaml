summary: Raise the third setting
upstream:
- https://github.com/acme/server/pull/7
origin:
  repository: https://github.com/acme/server.git
  commit: 83d7d378fc2a5a23e6ca2ed027d0b597c6517b21
  ref: refs/pull/7/head
edits:
- diff: changes.diff
