"""Errors as text and as JSON."""

from topstitch.errors import TopstitchError
from topstitch.report.terminal import printable


def error_text(error: TopstitchError) -> str:
    return printable("\n".join(f"error: {problem}" for problem in error.problems))


def error_json(error: TopstitchError | None) -> list[dict[str, object]]:
    return [
        {
            "message": problem.message,
            "remedy": problem.remedy,
            "file": problem.place and str(problem.place.file),
            "line": problem.place and problem.place.line,
        }
        for problem in (error.problems if error else ())
    ]
