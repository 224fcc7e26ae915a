"""Runs inside the image, on Python 3.8 or later: what to import, in the server's own order.

First the entry, then the server's main modules, its plugins, and the modules that were changed.
"""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import import_bytecode  # type: ignore[import-not-found]  # These lie beside this file.
import import_entry  # type: ignore[import-not-found]
import import_worker  # type: ignore[import-not-found]


class Importer:
    """Loads modules by their names, and the entry and the plugins by names that have a space."""

    def __init__(self, kind: str, target: str):
        self.entry = {"": None, "code": "the entry -c"}.get(kind, f"the entry {target}")
        self.plugins: dict[str, Callable[[], object]] = {}
        self._kind, self._target = kind, target
        self._known: dict[str, Any] = {}  # Modules that must not be run again, with their failure.

    def load(self, name: str) -> Any:
        """Load a module, a plugin or the entry by name, and return its failure or None."""
        if name == self.entry:
            return self._load_entry()
        if name in self.plugins:
            return self._failure(name, self.plugins[name])
        return self._import(name)

    def _import(self, module: str) -> Any:
        """Import a module after its parents, and return the first failure. None is tried twice."""
        parts = module.split(".")
        for name in (".".join(parts[:depth]) for depth in range(1, len(parts) + 1)):
            if name not in self._known:
                self._known[name] = self._failure(name, partial(importlib.import_module, name))
            if self._known[name]:
                return self._known[name]
        return None

    def _load_entry(self) -> Any:
        """Load the server's entry without letting it serve, and return its failure or None."""
        import_entry.refuse_to_serve()
        modules: list[str] = []

        def load() -> None:
            """Load the entry in the way that its kind needs."""
            if self._kind == "module":
                modules.append(import_entry.module_to_run(self._target))
                import_entry.load_module(modules[0])
            elif self._kind == "application":
                importlib.import_module(self._target)
            elif self._kind == "code":
                import_entry.load_source(self._target, "<string>")
            else:
                import_entry.load_script(self._target)

        failure = self._failure(self._target, load)
        if failure and failure["error"].startswith(import_entry.StartsServing.__name__):
            modules, failure = [*modules, *failure["through"]], None
        self._known.update(dict.fromkeys(modules, failure))
        return failure

    def _failure(self, name: str, load: "Callable[[], object]") -> Any:
        """Call `load`, and return a description of what it raised, or None."""
        try:
            load()
        except BaseException as error:
            return import_worker.describe(name, error)
        return None


def plugins_of(hosts: "list[str]") -> "dict[str, Callable[[], object]]":
    """Map a name to a loader for each entry point in groups such as vllm.general_plugins."""
    from importlib import metadata

    chosen = os.environ.get("VLLM_PLUGINS")
    plugins: dict[str, Callable[[], object]] = {}
    for distribution in metadata.distributions():
        try:
            entry_points = list(distribution.entry_points)
        except Exception:
            continue  # The server's own look-up reports a damaged file.
        for each in entry_points:
            host = next((it for it in hosts if each.group.startswith((f"{it}.", f"{it}_"))), None)
            if host == "vllm" and chosen is not None and each.name not in chosen.split(","):
                continue
            # vLLM loads the plugins of this one group only if they are named.
            if host and (chosen or each.group != "vllm.endpoint_plugins"):
                load = partial(import_entry.load_plugin, each.load, host)
                plugins.setdefault(f"the plugin {each.name} of {each.group}", load)
    return plugins


def import_all(request: "dict[str, Any]", kind: str, target: str) -> "dict[str, Any]":
    """Import everything, and return the names of the server's own parts and all the answers."""
    # With no GPU, vLLM puts a placeholder in Triton's place unless these are set and empty.
    os.environ.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="", PYTHONDONTWRITEBYTECODE="1")
    importer, servers, changed = Importer(kind, target), request["servers"], request["modules"]
    package = target.partition(".")[0] if kind == "module" else request["package"]
    optional = [name for top in servers if _is_installed(top) for name in (top, *servers[top])]
    tops = [name.partition(".")[0] for name in changed]
    importer.plugins = plugins_of([*servers, *([package] if package else tops)])
    own = [*filter(None, [importer.entry]), *optional, *importer.plugins]
    names = list(dict.fromkeys([*own, *tops, *changed]))
    import_bytecode.reuse(request["paths"])
    answers = import_worker.load_all(names, importer.load, *request["seconds"])
    absent = [name for name in optional if answers.get(name) and not answers[name]["through"]]
    return {"server": [name for name in own if name not in absent], "imports": answers}


def _is_installed(package: str) -> bool:
    """Whether a package can be imported. A plain folder of that name does not count."""
    spec = None if package in sys.modules else importlib.util.find_spec(package)
    return package in sys.modules or bool(spec and spec.origin)
