# Change anything here, then run `topstitch publish recipes/demo.yaml` from the folder above.
base: oci:../images/vendor:1.0
image: oci:../images/patched

patches:
  - ../patches/traced-logging

smoke:
  - name: the answer is still right
    run: toyserve
    stdout: The answer is 42
