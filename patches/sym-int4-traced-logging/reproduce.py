"""Give the image's own torch.compile the logging that SymInt4LinearMethod.apply does.

The method itself needs a GPU and a model. So this takes its logger calls from the live source,
with any `is_compiling` guards around them, and treats every other branch as taken.
"""

import ast
import importlib.util
import logging
from pathlib import Path

import torch

SOURCE = "model_executor/layers/quantization/sym_int4.py"


def logging_lines(node, guards=()):
    if isinstance(node, ast.Call) and ast.unparse(node.func).startswith("logger."):
        yield f"    if {' and '.join(guards) or True}: {ast.unparse(node.func)}('traced')"
    for child in ast.iter_child_nodes(node):
        yield from logging_lines(child, (*guards, *guards_of(node, child)))


def guards_of(node, child):
    if not isinstance(node, ast.If) or child is node.test:
        return []
    is_and = isinstance(node.test, ast.BoolOp) and isinstance(node.test.op, ast.And)
    terms = [ast.unparse(term) for term in (node.test.values if is_and else [node.test])]
    terms = [f"({term})" for term in terms if "is_compiling" in term]
    if child in node.body:
        return terms
    return [] if is_and else [f"not {term}" for term in terms]


def definition(parent, name):
    return next(node for node in parent.body if getattr(node, "name", None) == name)


(package,) = importlib.util.find_spec("vllm").submodule_search_locations
module = ast.parse(Path(package, SOURCE).read_bytes())
method = definition(definition(module, "SymInt4LinearMethod"), "apply")

logger = logging.getLogger("vllm")
logger.info_once = logger.warning_once = logger.debug_once = logger.info
names = {"logger": logger, "torch": torch}
exec("\n".join(["def traced(x):", *logging_lines(method), "    return x + 1"]), names)

torch.compile(names["traced"], fullgraph=True, backend="eager")(torch.ones(1))
print("it compiles")
