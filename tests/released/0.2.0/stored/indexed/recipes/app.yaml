base: example.test/stored/base:1.0
image: example.test/stored/app
patches:
- ../patches/fix
