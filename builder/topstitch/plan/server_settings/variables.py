"""The environment variables that a server reads."""

import ast
from collections.abc import Collection, Iterator
from itertools import chain

from topstitch.plan.server_settings.servers import ServerSources


def listed_variables(sources: ServerSources) -> set[str]:
    """The server's own variables that its module of settings, such as `vllm.envs`, defines."""
    path = sources.path_of(sources.kind.variables_module)
    tree = sources.tree(path) if path else None
    names = _defined_names(tree) if tree else ()
    return {name for name in names if name.startswith(sources.kind.variable_prefixes)}


def variables_read(sources: ServerSources, names: Collection[str]) -> set[str]:
    """The variables among `names` that the server or a plugin reads.

    Other files are searched only for names that the server's module of settings does not list.
    """
    listed = listed_variables(sources) & set(names)
    settings = sources.path_of(sources.kind.variables_module)
    own = (path for path in sources.below([sources.kind.package]) if path != settings)
    return listed | sources.quoted(set(names) - listed, chain(own, sources.plugin_files()))


def _defined_names(node: ast.AST) -> Iterator[str]:
    """The strings and assigned names in a syntax tree.

    Lists, sets and `TYPE_CHECKING` blocks are skipped: a removed variable often lingers there.
    """
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
        return
    elif not isinstance(node, ast.Set | ast.List):
        for child in ast.iter_child_nodes(node):
            yield from _defined_names(child)
