"""Kustomizations, and the files that each one reads."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from topstitch.deploy.rendering.deployment import KUSTOMIZE, Deployment, shown
from topstitch.deploy.rendering.manifests import load_documents, mapping, sequence, text_of

_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
# These name the configuration of a plugin, which names files in its turn.
_PLUGIN_KEYS = ("transformers", "generators", "validators")
_PATH_KEYS = {
    *("resources", "bases", "components", "crds", "configurations", "patchesStrategicMerge"),
    *("path", "paths", "files", "envs", "env", "targetFilePath", *_PLUGIN_KEYS),
}
_PARENT_KEYS = {
    *("patches", "patchesJson6902", "replacements", "openapi"),
    *("configMapGenerator", "secretGenerator"),
}


def kustomizations(files: Iterable[Path]) -> list[Deployment]:
    """The kustomizations in the folders of `files`, except those that another one includes."""
    roots = filter(None, map(_kustomization_in, dict.fromkeys(file.parent for file in files)))
    found = [_deployment(root) for root in roots]
    parts = {file for each in found for file in each.inputs[1:]}
    return [each for each in found if each.inputs[0] not in parts]


def _kustomization_in(folder: Path) -> Path | None:
    """Return a folder's kustomization file, or None."""
    return next((folder / name for name in _NAMES if (folder / name).is_file()), None)


def _deployment(root: Path) -> Deployment:
    """Describe a kustomization, following its references to collect every file that it reads."""
    inputs, obstacle = {root: None}, None
    # Each file to look into, the folder that its paths start at, and whether it holds plugins.
    pending = [(root, root.parent, False)]
    while pending:
        file, folder, of_plugins = pending.pop()
        for key, name in _paths(load_documents(text_of(file))):
            path = Path(os.path.normpath(folder / name))
            inner = _kustomization_in(path) if os.path.isdir(path) else None
            if "://" in name or not (inner or os.path.isfile(path)):
                # Kustomize takes a path that it cannot find for a URL or a Git repository.
                obstacle = f"{shown(file)} lists something under `{key}` that is not a local file"
            elif (inner or path) not in inputs:
                inputs[inner or path] = None
                is_plugin = of_plugins or key in _PLUGIN_KEYS
                if inner or is_plugin:
                    pending.append((inner, path, is_plugin) if inner else (path, root.parent, True))
    variables = tuple(file for file in inputs if ".env" in file.name)
    return Deployment(KUSTOMIZE, shown(root), tuple(inputs), (root.parent,), obstacle, variables)


def _paths(documents: list[object]) -> Iterator[tuple[str, str]]:
    """Yield the key and the path of each file or folder that Kustomize documents refer to."""
    for document in documents:
        for key, value in mapping(document).items():
            if key in _PARENT_KEYS:
                yield from _paths(sequence(value))
            elif key in _PATH_KEYS:
                for entry in filter(lambda each: isinstance(each, str), sequence(value)):
                    if "\n" not in entry.strip() and not entry.startswith("{"):
                        yield key, entry.split("=", 1)[-1] if key == "files" else entry
                    elif key in _PLUGIN_KEYS:
                        yield from _paths(load_documents(entry))
