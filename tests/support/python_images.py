"""Views of small images for tests of `python_env`, which count the layers that they read."""

import json

from tests.support.images import TestLayout, symlink
from topstitch.bases.reader import BaseReader
from topstitch.files.changes import Overlay, Write
from topstitch.files.view import Kind, walk
from topstitch.layers.view import LayeredView
from topstitch.oci.config import Config
from topstitch.oci.reference import parse_argument
from topstitch.progress import SILENT
from topstitch.store.cache import Cache

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def config_of(env=None, **runtime):
    variables = [f"{name}={value}" for name, value in {"PATH": SYSTEM_PATH, **(env or {})}.items()]
    return Config(json.dumps({"config": {"Env": variables, **runtime}}).encode())


def view_of(folder, layers, unreadable=0):
    """The blobs of the lowest `unreadable` layers are deleted, so reading one is an error."""
    layout = TestLayout(folder)
    manifest = layout.json(layout.image(layers)["digest"])
    for descriptor in manifest["layers"][:unreadable]:
        layout.blob_path(descriptor["digest"]).unlink()
    reader = BaseReader(Cache.default(), SILENT)
    return reader.files(reader.open(parse_argument(f"oci:{folder}:1.0")).images.images[0])


def flattened(files):
    """The same files with a single layer, as when they are read from a container."""
    flat = Overlay(LayeredView([]))
    for path, entry in walk(files, "/"):
        data = files.read(path) if entry.kind is Kind.FILE else b""
        flat.put(path, Write(entry, lambda data=data: [data]))
    return flat


def debian_python(version="3.12"):
    return {
        "/etc/debian_version": "12\n",
        f"/usr/bin/python{version}": "ELF",
        "/usr/bin/python3": symlink(f"python{version}"),
        f"/usr/lib/python{version}/json/__init__.py": "",
    }


def built_python(prefix, version="3.12"):
    return {
        f"{prefix}/bin/python{version}": "ELF",
        f"{prefix}/bin/python3": symlink(f"python{version}"),
        f"{prefix}/lib/python{version}/os.py": "",
    }


def venv(prefix, target="/usr/bin/python3", shares=False):
    return {
        f"{prefix}/pyvenv.cfg": f"home = /usr/bin\ninclude-system-site-packages = {shares}\n",
        f"{prefix}/bin/python": symlink(target),
        f"{prefix}/bin/python3": symlink("python"),
    }
