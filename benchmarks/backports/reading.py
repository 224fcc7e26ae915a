"""A judge that reads the source with Python's own parser. It shares no code with Topstitch."""

import ast
from collections.abc import Iterator, Mapping
from functools import cache

Files = Mapping[str, bytes]
# A module, and a name in it or "".
Import = tuple[str, str]

parsed = cache(ast.parse)


def module_of(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


@cache
def imports_of(path: str, source: bytes) -> frozenset[Import]:
    """Those of vLLM's own modules that run, and whose failure nothing catches."""
    package = path.split("/")[:-1]

    def visit(node: ast.AST) -> Iterator[Import]:
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            module = ".".join([*start, *filter(None, [node.module])])
            yield from ((module, alias.name.replace("*", "")) for alias in node.names)
        for child in ast.iter_child_nodes(node):
            if not (_is_guard(node) and child in node.body):
                yield from visit(child)

    return frozenset(each for each in visit(parsed(source)) if each[0].split(".")[0] == "vllm")


def has(files: Files, module: str, name: str) -> bool:
    stem = module.replace(".", "/")
    source = files.get(f"{stem}.py", files.get(f"{stem}/__init__.py"))
    if source is None:
        is_compiled = any(path.startswith(f"{stem}.") for path in files)
        is_folder = any(path.startswith(f"{stem}/") for path in files)
        return is_compiled or (is_folder and (not name or has(files, f"{module}.{name}", "")))
    bound = _bound(source)
    is_open = "*" in bound or ("__getattr__" in bound and f'"{name}"'.encode() in source)
    return not name or name in bound or is_open or has(files, f"{module}.{name}", "")


def _is_guard(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return ast.unparse(node.test).endswith("TYPE_CHECKING") and "not" not in ast.unparse(
            node.test
        )
    caught = [
        ast.unparse(each.type or ast.Name("Exception")) for each in getattr(node, "handlers", ())
    ]
    caught += [ast.unparse(each) for each in node.items] if isinstance(node, ast.With) else []
    return any(
        word in each for each in caught for word in ("Import", "ModuleNotFound", "Exception")
    )


@cache
def _bound(source: bytes) -> frozenset[str]:
    def visit(node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
            return
        if isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        for child in ast.iter_child_nodes(node):
            yield from visit(child)

    return frozenset(visit(parsed(source)))
