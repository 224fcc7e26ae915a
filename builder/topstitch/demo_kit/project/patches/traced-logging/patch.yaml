summary: Remove the logging call that stops the graph compiler
edits:
  - file: toyserve/model.py
    remove_call: logger.info
    within: Linear.forward
reproducer:
  run: toyserve
  fails_with: cannot trace the logging call
