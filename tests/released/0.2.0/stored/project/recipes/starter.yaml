# A Topstitch recipe. Paths are relative to this file; `topstitch schema` lists every key.

# The first build records the base's digest in starter.lock. Commit both files.
base: oci:../base:1.0

# Only what your tests can run on is published. Without this key, every platform of the base is.
platforms: [linux/amd64]

# Where `topstitch publish` sends the image. This is a folder; for a registry, write for example
# registry.example.com/serving/base
image: oci:../images/base

# Packages change before the patches go on. Nothing else is upgraded with them.
# uninstall: [triton]
# install: [transformers==5.8.0]

# Folders with a patch.yaml, or diffs, in order. To make one, change the files that
# `topstitch edit` gives you and run `topstitch capture`; `topstitch add` takes a pull request.
patches: []

# config:
#   env: {VLLM_LOGGING_LEVEL: INFO}

# Every test must pass before the image is published.
# smoke:
#   - name: imports
#     run: python3 -c "import vllm"
