"""Layers with real interpreters, and packages that real installers put into them."""

import io
import subprocess
import tarfile
import tempfile
from pathlib import Path

import uv

from tests.support.images import StoredLayer, TestLayout, layer
from tests.support.python_images import SYSTEM_PATH
from tests.support.tools import cached, conda_environment, tool, wheel
from topstitch.bases.reader import BaseReader
from topstitch.container import FILES_FOLDER, ContainerSpec
from topstitch.engine.containers import created
from topstitch.engine.loading import load
from topstitch.oci.reference import parse_argument
from topstitch.progress import SILENT
from topstitch.store.cache import Cache

_INSTALLERS = [
    *("pip==25.2", "setuptools==80.9.0", "hatchling==1.27.0", "editables==0.5"),
    *("packaging==25.0", "pathspec==0.12.1", "pluggy==1.6.0", "trove-classifiers==2025.9.11.17"),
]
# Every copy of every package starts with STATE = "old".
_INSTALL = r"""
set -eu
export PIP_BREAK_SYSTEM_PACKAGES=1 PIP_NO_INDEX=1 PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1 HOME=/root
echo root:x:0:0::/root:/bin/sh > /etc/passwd
python3 "$(echo "$TOOLS"/pip-*.whl)/pip" install -q --no-deps "$TOOLS"/*.whl
project() {  # folder, name, module file, extra pyproject text
    mkdir -p "$(dirname "$1/$3")"
    echo 'STATE = "old"' > "$1/$3"
    printf '[project]\nname = "%s"\nversion = "1.0"\n%b\n' "$2" "${4:-}" > "$1/pyproject.toml"
}
wheel() { pip wheel -q --no-build-isolation --wheel-dir /tmp/wheels "$1"; }
pip_install() { pip install -q --no-build-isolation "$@"; }
hatch='[build-system]\nrequires = []\nbuild-backend = "hatchling.build"\n[tool.hatch.build]\n'

project /tmp/server server server/__init__.py && wheel /tmp/server
project /tmp/single single single.py && wheel /tmp/single
project /tmp/a space-a space/a/__init__.py && wheel /tmp/a
project /tmp/b space-b space/b/__init__.py && wheel /tmp/b
pip_install --find-links /tmp/wheels server single space-a
pip_install --find-links /tmp/wheels --user space-b

project /src/finder finder finder/__init__.py && pip_install -e /src/finder
project /src/pth pth src/pth/__init__.py && pip_install -e /src/pth
project /src/exact exact exact/__init__.py "${hatch}dev-mode-exact = true"
pip_install -e /src/exact
project /src/tree server server/__init__.py

python3 -m venv --without-pip --copies /opt/venv
pip --python /opt/venv/bin/python install -q --find-links /tmp/wheels server
"$TOOLS/uv" venv -q --python /usr/bin/python3 /opt/uv
"$TOOLS/uv" pip install -q --offline --python /opt/uv --no-index --find-links /tmp/wheels server
python3 -m compileall -q -f --invalidation-mode unchecked-hash /src /opt/uv/lib
tar -C / -cf /tmp/layer.tar etc/passwd usr/local root/.local src opt
"""


def _cached_layer(name, make_tar):
    def make(path):
        stored = layer(make_tar())
        path.write_bytes(stored.diff_id.encode() + stored.blob)

    saved = cached(f"{name}.layer", make).read_bytes()
    return StoredLayer(saved[71:], saved[:71].decode(), "gzip")


def debian_layer():
    def make_tar():
        # Unpacked but not configured, which takes seconds and gives the same Python.
        packages = "base-files,dash,coreutils,tar,python3,python3-distutils"
        command = [tool("mmdebstrap"), "--quiet", "--variant=extract", f"--include={packages}"]
        return subprocess.run(
            [*command, "bookworm", "-"], check=True, stdout=subprocess.PIPE
        ).stdout

    return _cached_layer("debian-python", make_tar)


def installs_layer(engine):
    """For on top of `debian_layer`: the work of pip, uv, setuptools and Hatch."""

    def make_tar():
        with tempfile.TemporaryDirectory() as folder:
            TestLayout(folder).image([debian_layer()], config={"Env": [f"PATH={SYSTEM_PATH}"]})
            base = BaseReader(Cache.default(), SILENT).open(parse_argument(f"oci:{folder}:1.0"))
            image_id = load(engine, base.images.images[0], SILENT)
        tools = [Path(uv.find_uv_bin()), *map(wheel, _INSTALLERS)]
        spec = ContainerSpec(
            image_id,
            ["sh", "-c", _INSTALL],
            env={"TOOLS": FILES_FOLDER},
            files={file.name: file.read_bytes() for file in tools},
        )
        with created(engine, spec) as container:
            container.start()
            assert container.wait(600) == 0, container.output()
            chunks, _ = engine.api.get_archive(container.name, "/tmp/layer.tar")
            with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as outer:
                return outer.extractfile("layer.tar").read()

    return _cached_layer("debian-installs", make_tar)


def conda_layer():
    """conda-forge's Python 3.13 in /opt/conda, with its build of MarkupSafe 3.0.2."""

    def make_tar():
        prefix = conda_environment("conda-python", ["python=3.13", "markupsafe=3.0.2"])
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(prefix, "opt/conda")
        return archive.getvalue()

    return _cached_layer("conda-python", make_tar)
