"""What the `.pth` files of a site folder do to imports. They are read, never executed."""

import ast
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from topstitch.files.view import FileView, read_file, real_path
from topstitch.syntax.python import exact_python_tree


@dataclass
class SiteHooks:
    """The folders that .pth files add to sys.path, and the modules that their finders redirect."""

    folders: list[str] = field(default_factory=list)
    # From a module's dotted name to its place, for finders that are asked before sys.path...
    early: dict[str, str] = field(default_factory=dict)
    # ...and for those that are asked after it.
    late: dict[str, str] = field(default_factory=dict)


def read_hooks(files: FileView, site: str, editable_only: bool = False) -> SiteHooks:
    """Read the `.pth` files of a site folder, for the folders and finders that they add."""
    hooks = SiteHooks()
    for name in files.names(real_path(files, site)):
        if not name.endswith(".pth") or name.startswith("."):
            continue
        if editable_only and "editable" not in name:
            continue
        text = (read_file(files, f"{site}/{name}") or b"").decode("utf-8-sig", "surrogateescape")
        for line in text.splitlines():
            if line.startswith(("import ", "import\t")):
                _read_code(files, site, line, hooks)
            elif line.strip() and not line.startswith("#"):
                hooks.folders.append(posixpath.normpath(posixpath.join(site, line.rstrip())))
    return hooks


def _read_code(files: FileView, site: str, line: str, hooks: SiteHooks) -> None:
    """Add the folders and editable finders that an `import` line of a .pth file sets up."""
    hooks.folders += re.findall(r"""(?:addsitedir|path\.append)\(\s*['"](/[^'"]+)""", line)
    for module in re.findall(r"import\s+(\w*editable\w*)", line):
        source = read_file(files, f"{site}/{module}.py") or b""
        mapping = hooks.early if b"meta_path.insert(" in source else hooks.late
        for name, place in _redirections(source):
            mapping.setdefault(name, place.removesuffix("/__init__.py").removesuffix(".py"))


def _redirections(source: bytes) -> Iterator[tuple[str, str]]:
    """Module paths in an editable finder: a dict (setuptools, scikit-build) or calls."""
    tree = exact_python_tree(source)
    for node in ast.walk(tree) if tree else ():
        pairs: list[tuple[ast.expr | None, ast.expr]] = []
        match node:
            case ast.Dict(keys, values):
                pairs = list(zip(keys, values, strict=True))
            case ast.Call(ast.Attribute(attr="map_module"), [module, target]):
                pairs = [(module, target)]
        for pair in pairs:
            match pair:
                case ast.Constant(str(name)), ast.Constant(str(place)) if place.startswith("/"):
                    yield name, place
