base: oci:../base:1.0
image: oci:../out
patches:
- ../patches/edits
- patch: ../patches/bare.diff
  versions: '>=1.0'
- ../patches/pr-7
- ../patches/captured
install:
- ../wheels/extra-2.0-py3-none-any.whl
uninstall:
- spare
tags:
- '{{ base.tag }}-{{ inputs }}'
- '{{ recipe }}-{{ inputs }}'
floating_tags:
- latest
config:
  env:
    MODE: fast
  labels:
    example.build: '{{ base.tag }}-{{ inputs }}'
  entrypoint:
  - python3
  - -m
  - app.core
  cmd:
  - --port
  - '8000'
  user: '1000'
  workdir: /etc
profiles:
  small:
    args: --size 1
    shm: 1g
    grid:
      --size:
      - 1
      - 2
smoke:
- name: imports
  run: python3 -c 'import app'
- serve: small
  checks:
  - completion
  - needle:
      tokens:
      - 1000
thresholds:
  min_change_percent: -5
