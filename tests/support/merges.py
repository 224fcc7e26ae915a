"""Small Python files, and their merges."""

from topstitch.authoring.merge import Merge, merge
from topstitch.authoring.snapshot import File


def merged(before, after, onto, settling=True):
    """Each side is the text of app/a.py, or a mapping of files."""
    sides = [side if isinstance(side, dict) else {"a": side} for side in (before, after, onto)]
    files = [{f"app/{k}.py": File(v.encode()) for k, v in side.items()} for side in sides]
    return merge(Merge(*files), settling=settling)


def texts(result):
    assert not result.unresolved
    return {name[4:-3]: file.data.decode() for name, file in result.files.items()}


def function(*lines, name="f"):
    return f"def {name}(x):\n" + "".join(f"    {line}\n" for line in lines)
