# Give each hook its recipe and its files or folders in `args`. They run on every commit, because
# a change to the lock alone makes a deployment stale.
- id: topstitch-pin-check
  name: deployments name the published digest
  entry: topstitch pin --check --offline
  language: python
  pass_filenames: false
  always_run: true
- id: topstitch-pin
  name: pin the published digest
  entry: topstitch pin
  language: python
  pass_filenames: false
  always_run: true
