summary: A fix from a later release, which uses a helper that this one lacks
edits:
  - file: toyserve/main.py
    replace: "def serve() -> None:"
    with: |-
      def serve() -> None:
          from .compiler import warm_up

          warm_up()
