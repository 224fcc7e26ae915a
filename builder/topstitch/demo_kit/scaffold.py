"""The demo's project folder, and the vendor's image that it patches."""

from collections.abc import Iterator
from importlib.resources import files as package_files
from importlib.resources.abc import Traversable
from pathlib import Path
from platform import machine

from topstitch.demo_kit import host_python
from topstitch.files.atomic import write_atomically
from topstitch.files.changes import Overlay
from topstitch.layers.view import LayeredView
from topstitch.layers.writer import write_layer
from topstitch.oci.config import Config
from topstitch.oci.derive import ConfigChanges, with_config, with_layer
from topstitch.oci.image import Image, ImageSet
from topstitch.oci.manifest import OCI_CONFIG, OCI_MANIFEST, Descriptor, Manifest, to_json
from topstitch.oci.platform import Platform

RECIPE = "recipes/demo.yaml"
BROKEN_RECIPE = "recipes/broken.yaml"
COMPOSE_FILE = "compose.yaml"
DOCKER_NAME = "localhost/demo"
BASE_LAYOUT, BASE_TAG = "images/vendor", "1.0"

_LAUNCHER = f"#!{host_python.VENV}/bin/python3\nfrom toyserve.main import serve\n\nserve()\n"


def write_project(folder: Path) -> None:
    """Copy the demo's project into a folder. Existing files stay, since they may be edited."""
    for name, content in _resources(package_files("topstitch.demo_kit") / "project"):
        if not (folder / name).exists():
            write_atomically(folder / name, [content])


def vendor_image() -> ImageSet:
    """Build the demo's base image: this machine's Python in one layer, the toy server in
    another.
    """
    python, server = Overlay(LayeredView([])), Overlay(LayeredView([]))
    host_python.add_python(python)
    package = f"{host_python.SITE_PACKAGES}/toyserve"
    for name, content in [
        ("__init__.py", b""),
        *_resources(package_files("topstitch.demo_kit") / "server"),
    ]:
        server.write(f"{package}/{name}", content)
    server.write(f"{host_python.VENV}/bin/toyserve", _LAUNCHER.encode(), 0o755)
    image = with_config(_empty_image(), ConfigChanges(env=host_python.ENV, cmd=["toyserve"]))
    for files in (python, server):
        image = with_layer(image, write_layer(files, 0), "topstitch demo")
    return ImageSet(image.manifest, (image,))


def _empty_image() -> Image:
    """Return an image with no layers, for this machine's architecture."""
    architecture = Platform.parse(f"linux/{machine()}").architecture
    config = Config(to_json({"os": "linux", "architecture": architecture}))
    descriptor = Descriptor.of(OCI_CONFIG, config.raw).to_json()
    manifest = Manifest.of({"schemaVersion": 2, "mediaType": OCI_MANIFEST, "config": descriptor})
    return Image(manifest, config, ())


def _resources(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    """Yield the relative path and content of each packaged file below a folder."""
    for item in folder.iterdir():
        if item.is_file():
            yield prefix + item.name, item.read_bytes()
        elif item.name != "__pycache__":
            yield from _resources(item, f"{prefix}{item.name}/")
