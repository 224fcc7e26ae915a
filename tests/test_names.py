"""Names in the source that a reader must be able to search for."""

import re
from collections import defaultdict
from pathlib import Path

import topstitch


def test_no_two_classes_share_a_name():
    source = Path(topstitch.__file__).parent
    files = defaultdict(list)
    for file in source.rglob("*.py"):
        for name in re.findall(r"^ *class (\w+)[(:\[]", file.read_text(), re.MULTILINE):
            files[name].append(str(file.relative_to(source)))
    assert "Recipe" in files
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
