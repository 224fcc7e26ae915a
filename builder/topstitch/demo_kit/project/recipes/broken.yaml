# Its patch applies cleanly but would not work, so nothing is published.
base: oci:../images/vendor:1.0
image: oci:../images/broken

patches:
  - ../patches/backport
