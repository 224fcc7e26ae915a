"""Images for tests, written without the product's own layer writer."""

import gzip
import hashlib
import io
import json
import tarfile
from dataclasses import dataclass, field
from pathlib import Path

import zstandard

from tests.support.tools import cached, tool
from topstitch.demo_kit import host_python
from topstitch.files.changes import Overlay
from topstitch.layers.view import LayeredView
from topstitch.layers.writer import write_layer
from topstitch.python_env.records import record_hash

SITE = host_python.SITE_PACKAGES
PYTHON_ENV = [f"{name}={value}" for name, value in host_python.ENV.items()]

OCI = {
    "manifest": "application/vnd.oci.image.manifest.v1+json",
    "index": "application/vnd.oci.image.index.v1+json",
    "config": "application/vnd.oci.image.config.v1+json",
    "gzip": "application/vnd.oci.image.layer.v1.tar+gzip",
    "zstd": "application/vnd.oci.image.layer.v1.tar+zstd",
    "plain": "application/vnd.oci.image.layer.v1.tar",
}
DOCKER = {
    "manifest": "application/vnd.docker.distribution.manifest.v2+json",
    "index": "application/vnd.docker.distribution.manifest.list.v2+json",
    "config": "application/vnd.docker.container.image.v1+json",
    "gzip": "application/vnd.docker.image.rootfs.diff.tar.gzip",
}


@dataclass
class Item:
    """A tar entry; plain text or bytes stand for a file with the usual attributes."""

    data: bytes | str = b""
    type: bytes = tarfile.REGTYPE
    link: str = ""
    mode: int = 0o644
    owner: tuple[int, int] = (0, 0)
    xattrs: dict = field(default_factory=dict)


def folder(mode=0o755, **attributes):
    return Item(type=tarfile.DIRTYPE, mode=mode, **attributes)


def symlink(target):
    return Item(type=tarfile.SYMTYPE, link=target, mode=0o777)


def hardlink(target):
    return Item(type=tarfile.LNKTYPE, link=target.lstrip("/"))


def tar_of(entries, parents=True, format=tarfile.PAX_FORMAT):
    """From a dict, or from a list of pairs where names repeat."""
    archive, written = io.BytesIO(), set()
    with tarfile.open(fileobj=archive, mode="w", format=format) as tar:

        def add(name, item):
            data = item.data.encode() if isinstance(item.data, str) else item.data
            info = tarfile.TarInfo(name)
            info.type, info.linkname, info.mode, info.size = (
                item.type,
                item.link,
                item.mode,
                len(data),
            )
            info.uid, info.gid = item.owner
            info.pax_headers = {f"SCHILY.xattr.{key}": value for key, value in item.xattrs.items()}
            tar.addfile(info, io.BytesIO(data))
            written.add(name)

        for path, item in entries.items() if isinstance(entries, dict) else entries:
            parts = path.lstrip("/").split("/")
            for parent in ("/".join(parts[:end]) for end in range(1, len(parts) if parents else 0)):
                if parent not in written:
                    add(parent, folder())
            add("/".join(parts), item if isinstance(item, Item) else Item(item))
    return archive.getvalue()


def distribution(name, files, version="1.0", site=SITE, metadata=""):
    """Entries for an installed distribution; `files` are relative to the site folder."""
    info = f"{name}-{version}.dist-info"
    header = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}"
    files = {**files, f"{info}/METADATA": header}
    contents = {
        path: data.encode() if isinstance(data, str) else data for path, data in files.items()
    }
    rows = [f"{path},{record_hash([data])},{len(data)}\n" for path, data in contents.items()]
    contents[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()
    return {f"{site}/{path}": data for path, data in contents.items()}


@dataclass
class StoredLayer:
    blob: bytes
    diff_id: str
    compression: str


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def layer(content, compression="gzip"):
    """From entries, or from a tar's bytes."""
    if isinstance(content, StoredLayer):
        return content
    tar = content if isinstance(content, bytes) else tar_of(content)
    compress = {
        "gzip": lambda data: gzip.compress(data, 1, mtime=0),
        "zstd": zstandard.compress,
        "plain": bytes,
    }
    return StoredLayer(compress[compression](tar), digest(tar), compression)


def python_layer():
    """A runnable layer: this machine's Python with a venv on PYTHON_ENV's PATH, and BusyBox."""

    def make(path):
        files = Overlay(LayeredView([]))
        host_python.add_python(files)
        for applet in (
            "busybox",
            "cat",
            "env",
            "grep",
            "id",
            "ls",
            "mkdir",
            "rm",
            "sleep",
            "touch",
        ):
            files.write(f"/bin/{applet}", Path(tool("busybox")).read_bytes(), 0o755)
        stored = layer(gzip.decompress(b"".join(write_layer(files, 0).blob.chunks())))
        path.write_bytes(stored.diff_id.encode() + stored.blob)

    saved = cached(f"python-{host_python.VERSION}.layer", make).read_bytes()
    return StoredLayer(saved[71:], saved[:71].decode(), "gzip")


class TestLayout:
    """An OCI layout to make bases in. `Registry.push` copies from it."""

    __test__ = False

    def __init__(self, path):
        self.path = Path(path)
        (self.path / "blobs/sha256").mkdir(parents=True, exist_ok=True)
        (self.path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def put(self, media_type, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.blob_path(digest(data)).write_bytes(data)
        return {"mediaType": media_type, "digest": digest(data), "size": len(data)}

    def blob_path(self, blob_digest):
        return self.path / "blobs/sha256" / blob_digest.removeprefix("sha256:")

    def json(self, blob_digest):
        return json.loads(self.blob_path(blob_digest).read_bytes())

    def image(self, layers, tag="1.0", config=None, family=OCI, architecture="amd64", extra=None):
        """Write an image and return its descriptor. `config` adds to the runtime section."""
        stored = [layer(each) for each in layers]
        document = {
            "architecture": architecture,
            "os": "linux",
            "created": "2026-01-02T03:04:05.123456789Z",
            "config": {"Env": PYTHON_ENV, **(config or {})},
            "rootfs": {"type": "layers", "diff_ids": [each.diff_id for each in stored]},
            "history": [{"created_by": "test"} for _ in stored],
            **(extra or {}),
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": family["manifest"],
            "config": self.put(family["config"], document),
            "layers": [self.put(family[each.compression], each.blob) for each in stored],
        }
        descriptor = self.tag(self.put(family["manifest"], manifest), tag)
        return {**descriptor, "platform": {"os": "linux", "architecture": architecture}}

    def index(self, entries, tag="1.0", family=OCI):
        document = {"schemaVersion": 2, "mediaType": family["index"], "manifests": entries}
        return self.tag(self.put(family["index"], document), tag)

    def tag(self, descriptor, tag):
        if tag is not None:
            entries = {**self.tags(), tag: descriptor}
            manifests = [
                {**entry, "annotations": {"org.opencontainers.image.ref.name": name}}
                for name, entry in entries.items()
            ]
            index = {"schemaVersion": 2, "manifests": manifests}
            (self.path / "index.json").write_text(json.dumps(index))
        return descriptor

    def tags(self):
        index = self.path / "index.json"
        entries = json.loads(index.read_text())["manifests"] if index.exists() else []
        named = (
            (e.get("annotations", {}).get("org.opencontainers.image.ref.name"), e) for e in entries
        )
        return {name: entry for name, entry in named if name}
