"""Docker's containerd image store, played by a stand-in: Engine 20.10 has only the classic one."""

import io
import json
import tarfile

import pytest

from tests.support.images import digest, tar_of
from tests.support.tools import run
from topstitch.bases import daemon_copy
from topstitch.bases.reader import BaseReader
from topstitch.errors import OutsideError
from topstitch.oci.reference import Reference
from topstitch.progress import SILENT
from topstitch.runners.docker import held_layers
from topstitch.runners.docker.client import Engine
from topstitch.runners.docker.loading import load
from topstitch.store.cache import Cache


class ContainerdEngine(Engine):
    """Names images by their manifest's digest, and reads and writes OCI archives."""

    base_url, timeout = "http+docker://localhost", 60

    def __init__(self):
        self.api = self
        self.info = {
            "Driver": "overlayfs",
            "DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]],
            "DockerRootDir": "/nonexistent",
        }
        self.blobs, self.layers, self.archives, self.complaint = {}, {}, [], None

    def inspect_image(self, name):
        return {"RootFS": {"Layers": self.layers[name]}} if name in self.layers else None

    def images(self, **_):
        return list(self.layers)

    def remove_image(self, name):
        del self.layers[name]

    def load_image(self, chunks, **_):
        self.archives.append(b"".join(chunks))
        with tarfile.open(fileobj=io.BytesIO(self.archives[-1])) as tar:
            files = {member.name: tar.extractfile(member).read() for member in tar}
        assert "oci-layout" in files
        self.blobs |= {digest(data): data for name, data in files.items() if "blobs/" in name}
        (entry,) = json.loads(files["index.json"])["manifests"]
        config = json.loads(self.blobs[entry["digest"]])["config"]["digest"]
        self.layers[entry["digest"]] = json.loads(self.blobs[config])["rootfs"]["diff_ids"]
        return [{"stream": text} for text in ("Loaded image ID: …\n", self.complaint) if text]

    def get_image(self, *_):
        return [tar_of({f"blobs/sha256/{name[7:]}": data for name, data in self.blobs.items()})]


def image_named(name):
    (image,) = BaseReader(Cache.default(), SILENT).open(Reference.parse(name)).images.images
    return image


def test_id_is_the_manifest_digest_and_skopeo_reads_the_archive(job, tmp_path):
    engine, image = ContainerdEngine(), image_named(job.keys["base"])

    assert load(engine, image, SILENT) == image.manifest.digest

    (tmp_path / "sent.tar").write_bytes(engine.archives[0])
    run(
        "skopeo",
        "--insecure-policy",
        "copy",
        f"oci-archive:{tmp_path}/sent.tar",
        f"dir:{tmp_path}/copy",
    )
    assert digest((tmp_path / "copy/manifest.json").read_bytes()) == image.manifest.digest


def test_base_is_read_from_it_and_not_sent_back(job, front, base, right_digest, monkeypatch):
    engine = ContainerdEngine()
    load(engine, image_named(job.keys["base"]), SILENT)
    monkeypatch.setattr(held_layers, "Engine", lambda _: engine)
    monkeypatch.setattr(daemon_copy, "may_hold", lambda _: True)
    front.requests.clear()

    assert job.publish() == right_digest
    assert load(engine, image_named(f"{job.keys['image']}@{right_digest}"), SILENT) == right_digest
    assert front.seen(f"GET .*({base.top}|{base.lower})") == []


def test_failed_unpack_is_a_failure_every_time(job):
    engine, image = ContainerdEngine(), image_named(job.keys["base"])
    engine.complaint = "Error unpacking image: no space left on device\n"

    for _ in range(2):
        with pytest.raises(OutsideError, match="no space left"):
            load(engine, image, SILENT)
