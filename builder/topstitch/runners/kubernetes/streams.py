"""Tell standard output from standard error, which a cluster's log mixes."""

import re
from collections.abc import Sequence

_MARK = "\x1estdout\x1e"
# With a shell's built-ins only. The command's exit code comes back through descriptor 4.
_MARKING = f"""
exec 3>&1
code=$({{ {{ (exec "$@") 3>&- 4>&-; echo $? >&4; }} | while IFS= read -r line || [ -n "$line" ]; do
  printf '{_MARK}%s\\n' "$line"
done >&3; }} 4>&1)
exit "$code"
"""
SHELL = "/bin/sh"


def marking_stdout(command: Sequence[str]) -> list[str]:
    """Wrap a command in a shell script that marks each line of its standard output."""
    return [SHELL, "-c", _MARKING, "sh", *command]


def only_stdout(log: str) -> str:
    """Extract the lines that are marked as standard output from a pod's log."""
    return "".join(re.findall(f"{_MARK}(.*\n?)", log))


def without_marks(log: str) -> str:
    """Remove the marks of standard output from a pod's log."""
    return log.replace(_MARK, "")
