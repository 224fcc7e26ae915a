"""The flags that a server's argparse parser takes, read from the source that builds it."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from topstitch.plan.server_settings.servers import ServerSources

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BUILDER_ENDINGS = ("_parser", "_cli_args", "_server_args")
_MOST_RE_EXPORTS = 8
Option = tuple[str, ...]  # The spellings of one argument, such as ("--quantization", "-q").


@dataclass(frozen=True)
class ParserFlags:
    """The flags that a server's argument parser takes, and whether the list is complete."""

    options: Mapping[str, Option]  # By each spelling.
    is_complete: bool  # False if some flags are made in a way that could not be followed.

    def meanings(self, flag: str) -> set[Option]:
        """The arguments that a flag may stand for. argparse takes the beginning of a name too."""
        if flag in self.options:
            return {self.options[flag]}
        if not flag.startswith("--") and flag[:2] in self.options:
            return {self.options[flag[:2]]}  # Its value is attached.
        return {option for name, option in self.options.items() if name.startswith(flag)}


def read_flags(sources: ServerSources, modules: Iterable[str]) -> ParserFlags:
    """Read `add_argument` calls in these modules, and in each that they hand their parser to."""
    options: dict[str, Option] = {}
    pending, seen, is_complete = list(modules), set(), True
    while pending:
        module = pending.pop()
        if (path := sources.path_of(module)) is None or path in seen:
            continue
        seen.add(path)
        if (tree := sources.tree(path)) is None:
            is_complete = False
            continue
        pending += _parser_builders(sources, module, tree)
        for call, above in _calls(tree):
            if isinstance(call.func, ast.Attribute) and call.func.attr == "add_argument":
                added = _added_by(call, above, tree, sources)
                is_complete &= added is not None
                options |= {name: option for option in added or () for name in option}
    if options:
        options |= dict.fromkeys(("--help", "-h"), ("--help", "-h"))
    return ParserFlags(options, is_complete)


def _calls(
    node: ast.AST, above: tuple[ast.AST, ...] = ()
) -> Iterator[tuple[ast.Call, tuple[ast.AST, ...]]]:
    """Each call, with the classes and functions that hold it, innermost first."""
    if isinstance(node, ast.Call):
        yield node, above
    is_holder = isinstance(node, (ast.ClassDef, *_FUNCTIONS))
    for child in ast.iter_child_nodes(node):
        yield from _calls(child, (node, *above) if is_holder else above)


def _parser_builders(sources: ServerSources, module: str, tree: ast.Module) -> Iterator[str]:
    """The modules that define what this one calls with a parser, or to get its parsed arguments."""
    for call, _ in _calls(tree):
        given = (*call.args, *(keyword.value for keyword in call.keywords))
        names = [each.id for each in given if isinstance(each, ast.Name)]
        callee = ast.unparse(call.func) if isinstance(call.func, ast.Name | ast.Attribute) else ""
        takes_parser = any(name.endswith(("parser", "group")) for name in names)
        if takes_parser or callee == "main" or callee.endswith(_BUILDER_ENDINGS):
            first, *attributes = callee.split(".")
            yield from _defining_modules(sources, module, first, attributes)


def _defining_modules(
    sources: ServerSources, module: str, name: str, attributes: list[str]
) -> Iterator[str]:
    """Follow the imports of a name from module to module."""
    for _ in range(_MOST_RE_EXPORTS):
        path = sources.path_of(module)
        if path is None or (tree := sources.tree(path)) is None:
            return
        package = module if path.endswith("/__init__.py") else module.rpartition(".")[0]
        if (dotted := _imports(tree, package).get(name)) is None:
            return
        while attributes and sources.path_of(dotted):
            dotted = f"{dotted}.{attributes.pop(0)}"
        module, _, name = dotted.rpartition(".")
        yield module


def _imports(tree: ast.Module, package: str) -> dict[str, str]:
    """For each name that a module imports, anywhere in it, the whole dotted name."""
    names: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            start = package.rsplit(".", node.level - 1)[0] if node.level else None
            source = ".".join(filter(None, [start, node.module]))
            names |= {each.asname or each.name: f"{source}.{each.name}" for each in node.names}
        elif isinstance(node, ast.Import):
            for each in node.names:
                top = each.name.partition(".")[0]
                names[each.asname or top] = each.name if each.asname else top
    return names


def _added_by(
    call: ast.Call, above: tuple[ast.AST, ...], tree: ast.Module, sources: ServerSources
) -> list[Option] | None:
    """The arguments that one `add_argument` call adds. None if its text does not tell."""
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    if "error_message" in keywords:
        return []  # SGLang keeps removed flags in its parser, only to refuse them.
    if all(isinstance(each, ast.Constant) for each in call.args):
        names = [text for each in call.args for text in _flag_literals(each)]
        return [_option(names, _may_be_negated(call, names, tree))]
    if any(isinstance(each, _FUNCTIONS) and each.name == "add_argument" for each in above):
        return []  # An override that passes its arguments on.
    classes = _classes_behind(above, tree)
    if options := [option for each in classes for option in _field_options(each, all_fields=True)]:
        # Such classes name further spellings in literals, as in `kwargs["x"]["flags"] = ["-x"]`.
        return [*((text,) for each in classes for text in _flag_literals(each)), *options]
    files = dict.fromkeys(_field_files(sources))
    nodes = (node for each in filter(None, map(sources.tree, files)) for node in each.body)
    holders = (node for node in nodes if isinstance(node, ast.ClassDef))
    return [option for each in holders for option in _field_options(each, all_fields=False)] or None


def _field_files(sources: ServerSources) -> Iterator[str]:
    """The files whose classes may declare flags as annotated fields."""
    yield from sources.below(sources.kind.field_folders)
    for module in sources.kind.field_modules:
        if (path := sources.path_of(module)) and (tree := sources.tree(path)):
            imported = _imports(tree, module.rpartition(".")[0]).values()
            yield path
            yield from filter(None, (sources.path_of(each.rpartition(".")[0]) for each in imported))


def _classes_behind(above: tuple[ast.AST, ...], tree: ast.Module) -> list[ast.ClassDef]:
    """The classes whose fields a loop may turn into flags, with their bases and subclasses."""
    classes = {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}
    function = next((each for each in above if isinstance(each, _FUNCTIONS)), None)
    chosen = {each.name for each in above if isinstance(each, ast.ClassDef)}
    for node in ast.walk(function) if function else ():
        # Only a class that is passed to a call, as in `fields(FrontendArgs)`.
        chosen.update(map(ast.unparse, node.args if isinstance(node, ast.Call) else ()))
    chosen &= classes.keys()
    for _ in classes:
        for name, node in classes.items():
            family = {name, *map(ast.unparse, node.bases)}
            chosen |= family if family & chosen else set()
    return [node for name, node in classes.items() if name in chosen]


def _field_options(holder: ast.ClassDef, all_fields: bool) -> Iterator[Option]:
    """A flag for each field of a class, or only for those with `Annotated[TYPE, ...]`."""
    for field in holder.body:
        if not (isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name)):
            continue
        annotation = field.annotation
        is_annotated = ast.unparse(annotation).startswith(("A[", "Annotated["))
        keywords = {k.arg: k.value for k in ast.walk(annotation) if isinstance(k, ast.keyword)}
        if "no_cli" in keywords or not (is_annotated or all_fields):
            continue
        own = [] if "cli_name" in keywords else [f"--{field.target.id.replace('_', '-')}"]
        listed = (keywords[key] for key in ("cli_name", "aliases") if key in keywords)
        names = [*own, *(text for each in listed for text in _flag_literals(each))]
        switch = "BooleanOptionalAction" if is_annotated else "bool"
        yield _option(names, switch in ast.unparse(annotation))


def _may_be_negated(call: ast.Call, names: list[str], tree: ast.Module) -> bool:
    """Whether `--no-NAME` exists too. vLLM's `**kwargs["name"]` add it for a field of type bool."""
    if any("BooleanOptionalAction" in ast.unparse(each) for each in call.keywords if each.arg):
        return True
    if all(each.arg for each in call.keywords) or not names:
        return False
    field = names[0].lstrip("-").replace("-", "_")
    types = [
        ast.unparse(node.annotation)
        for holder in tree.body
        if isinstance(holder, ast.ClassDef)
        for node in holder.body
        if isinstance(node, ast.AnnAssign) and getattr(node.target, "id", None) == field
    ]
    return not types or any("bool" in each and each != "bool | str | None" for each in types)


def _option(names: list[str], is_negated: bool) -> Option:
    """An argument's spellings, with a `--no-` form of each long one if `is_negated`."""
    negations = [f"--no-{name[2:]}" for name in names if is_negated and name.startswith("--")]
    return (*names, *negations)


def _flag_literals(node: ast.AST) -> list[str]:
    """List the string constants below a node that look like command-line flags."""
    texts = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
    return [text for text in texts if isinstance(text, str) and _is_flag(text)]


def _is_flag(text: str) -> bool:
    return text.startswith("-") and text.lstrip("-")[:1].isalpha() and " " not in text
