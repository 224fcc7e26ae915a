"""A project with any number of patches, and a new base for `bump` to move it to."""

import difflib

from tests.support.authoring import release
from tests.support.project import Project

_IN_A_FILE = 5


def project_to_bump(folder: str, size: int) -> tuple[Project, dict[str, int]]:
    """The project, and how many patches should end with each action.

    Five patches share each file. Of these, the new base holds one and has changed the context of
    two, and the last builds on the one before it.
    """
    project = Project(folder)
    names = [f"m{number}" for number in range(size // _IN_A_FILE)]
    release(project, "1.0", **dict.fromkeys(names, _source({})))
    release(project, "1.1", **dict.fromkeys(names, _source({0: 1}, changed_above=(1, 2))))
    entries = []
    for name in names:
        values: dict[int, int] = {}
        for number, function in enumerate((0, 1, 2, 3, 3)):
            before = _source(values).splitlines(keepends=True)
            values[function] = values.get(function, 0) + 1
            after = _source(values).splitlines(keepends=True)
            lines = difflib.unified_diff(before, after, f"a/app/{name}.py", f"b/app/{name}.py")
            project.write(f"patches/{name}-{number}.diff", "".join(lines))
            entries.append(f"../patches/{name}-{number}.diff")
    project.recipe(*entries)
    return project, {"dropped": len(names), "rebased": 2 * len(names), "kept": 2 * len(names)}


def _source(values: dict[int, int], changed_above: tuple[int, ...] = ()) -> str:
    return "".join(
        f"def f{n}(x):\n    a = x + {int(n in changed_above)}\n    b = a * {n}\n    c = b - {n}\n"
        f"    d = c + {values.get(n, 0)}\n    e = d * {n}\n    return e\n\n\n"
        for n in range(20)
    )
