"""The part of the Python API and of the environment that the user docs show."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]

# The command whose JSON a function's result mirrors, where the two names differ.
_COMMANDS = {
    "Result": "publish",
    "cache_usage": "cache",
    "import_compose": "import",
    "import_image": "import",
    "prune_cache": "cache",
    "resolve": "pin",
}
# The docs show these, and no JSON has them.
_NAMED = {"exit_code", "problems"}
# Users make these themselves, so their parameters and fields are public.
INPUTS = ("RunnerSettings", "Workload")


def documented_api(api, json_paths):
    """Keep the functions, their parameters, and the attributes that mirror JSON keys."""
    return {path: facts for path, facts in api.items() if _is_documented(path, api, json_paths)}


def _is_documented(path, api, json_paths):
    name, *attributes = (re.match(r"\w+", part)[0] for part in path.split("."))
    if name == "Progress" or not attributes:
        return True
    if name in INPUTS:
        return f"{name}({attributes[0]})" in api
    command = "check" if name.endswith("Error") else _COMMANDS.get(name, name)
    keys = {each.split(".")[-1] for each in json_paths if each.startswith(f"{command} --json")}
    return set(attributes) <= keys | _NAMED


def variables_in_source():
    """Each string in the source that has the form of an environment variable's name."""
    return {
        node.value: {}
        for file in (ROOT / "builder").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Constant) and re.fullmatch(r"[A-Z]+(_[A-Z]+)+", str(node.value))
    }


def documented_variables():
    pages = [ROOT / "README.md", ROOT / "SECURITY.md", *(ROOT / "docs").rglob("*.md")]
    words = {word for page in pages for word in re.findall(r"\w+", page.read_text())}
    return {name: {} for name in variables_in_source() if name in words - {"TYPE_CHECKING"}}
