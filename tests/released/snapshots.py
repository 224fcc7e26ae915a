"""What releases offered, and what a later tree has broken of it.

A surface maps each public path, such as `publish()[].digest`, to the facts that hold for it.
"""

import json
from pathlib import Path

FOLDER = Path(__file__).parent
RELEASES = sorted(path.name for path in FOLDER.glob("[0-9]*") if path.is_dir())


def write_surface(folder, name, surface):
    """One path a line, so that two releases can be compared with `diff`."""
    lines = (f"{json.dumps(path)}: {json.dumps(facts)}" for path, facts in sorted(surface.items()))
    (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def read_surface(file):
    return json.loads(file.read_text())


def assert_kept(name, current):
    """Against every release that recorded the surface `name`."""
    files = sorted(FOLDER.glob(f"[0-9]*/{name}.json"))
    assert files, f"no release has recorded {name}"
    broken = [
        f"  since {file.parent.name}: {each}"
        for file in files
        for each in breaks(read_surface(file), current)
    ]
    assert not broken, "\n".join(["This breaks what was released:", *broken])


def breaks(released, current):
    gone = released.keys() - current.keys()
    found = [f"{path} was removed or renamed" for path in gone if not _is_below(path, gone)]
    for path, facts in current.items():
        if path in released:
            found += (f"{path} {change}" for change in _changes(released[path], facts))
        was_required = "required by" in released.get(path, {})
        if facts.get("required by") in released and not was_required:
            found.append(f"{path} is now required")
    return sorted(found)


def _changes(released, current):
    for fact, old in released.items():
        new = current.get(fact)
        # A requirement may be lifted, and a JSON null tells nothing of a field's type.
        if fact == "required by" or (fact == "type" and new is None):
            continue
        if isinstance(old, list):
            yield from (f"lost {each!r} from its {fact}" for each in old if each not in (new or ()))
        elif new != old:
            yield f"changed its {fact} from {old!r} to {new!r}"


def _is_below(path, others):
    return any(path[:end] in others for end, mark in enumerate(path) if mark in ".[( ")
