"""What streamed tests read is published with the layer index, and spares others the layers."""

import hashlib
import json
import shutil

import pytest

from tests.support.images import python_layer
from tests.support.registry_fixtures import noise
from tests.support.tools import run
from topstitch.layers.index_format import WORKING_SET
from topstitch.layers.working_set import Piece, WorkingSet, joined, packed
from topstitch.publishing import index_working_sets
from topstitch.recipe.lock import read_lock
from topstitch.store.cache import Cache

LIBRARY, OTHER = b"\0" + noise(3 << 20, 1), b"\0" + noise(3 << 20, 2)
EDIT = {"file": "/conf", "replace": "slow", "with": "fast"}


def hashing(path, content):
    return {"run": f"busybox sha256sum {path}", "stdout": hashlib.sha256(content).hexdigest()}


@pytest.fixture
def publish(project, streamed, registry, front, name, monkeypatch):
    """Publishes once, and gives a function that does so again on a fresh machine, with tests."""
    monkeypatch.setattr(index_working_sets, "SMALLEST_GAIN", 2 << 20)
    layers = [{"read.so": LIBRARY, "other.so": OTHER}, {"conf": f"slow {name}", ".netrc": "secret"}]
    project.base.image([python_layer(), *layers])
    registry.push(project.base, f"{name}/base")
    keys = {"base": f"{front.host}/{name}/base:1.0", "image": f"{front.host}/{name}/app"}

    def again(*tests, edit=EDIT):
        shutil.rmtree(Cache.default().root, ignore_errors=True)
        front.requests.clear()
        project.recipe(project.patch("fast", edit), smoke=list(tests), **keys)
        return project.run("publish")

    again(hashing("/read.so", LIBRARY), {"run": "cat /.netrc"})
    return again


def working_sets(project, registry):
    """The files in which the registry stores the working sets of the lock's index."""
    last = read_lock(project.lock).published[0]
    layers = json.loads(run("crane", "manifest", f"{last.image}@{last.layer_index}"))["layers"]
    digests = [each["digest"][7:] for each in layers if each["mediaType"] == WORKING_SET]
    return [next(registry.folder.glob(f"**/{digest}/data")) for digest in digests]


def paths_in(files):
    return {piece.path for file in files for piece in WorkingSet(file).pieces}


def test_a_fresh_machine_reads_the_working_set_and_adds_what_it_lacks(
    project, publish, registry, front, name
):
    lock = project.lock.read_bytes()
    paths = paths_in(working_sets(project, registry))
    assert ("/read.so" in paths, {"/other.so", "/.netrc"} & paths) == (True, set())

    publish(hashing("/read.so", LIBRARY))

    assert sum(each.sent for each in front.seen(f"GET .*{name}/base/blobs")) < 1 << 20
    assert project.lock.read_bytes() == lock

    publish(hashing("/other.so", OTHER))

    assert {"/read.so", "/other.so"} <= paths_in(working_sets(project, registry))


def test_a_working_set_does_not_hide_a_patch(project, publish):
    project.write("patches/fast/new.so", b"\0new")
    edit = {
        "file": "/read.so",
        "add": "new.so",
        "replaces_sha256": hashlib.sha256(LIBRARY).hexdigest(),
    }
    publish(hashing("/read.so", b"\0new"), edit=edit)


def test_a_working_set_that_was_replaced_is_passed_over(project, publish, registry):
    for file in working_sets(project, registry):
        file.write_bytes(bytes(file.stat().st_size))

    assert "passing over the layer index" in publish(hashing("/read.so", LIBRARY)).stderr


def test_a_read_is_put_together_from_pieces_unless_one_is_missing_or_damaged(tmp_path):
    content, file = noise(100, 3)[:100], tmp_path / "set"
    ranges = [(0, 40), (10, 20), (30, 60), (70, 100)]
    pieces = [
        (Piece(7, start, stop - start, "/f", 0), content[start:stop]) for start, stop in ranges
    ]
    file.write_bytes(stored := b"".join(packed(pieces)))
    working_set = WorkingSet(file)

    assert working_set.read(7, 15, 55) == content[15:55]
    assert (working_set.read(7, 55, 75), working_set.read(8, 0, 1)) == (None, None)
    file.write_bytes(stored[:20] + bytes([stored[20] ^ 1]) + stored[21:])
    assert (working_set.read(7, 0, 5), working_set.read(7, 70, 100)) == (None, content[70:])


def test_close_pieces_of_one_file_are_joined_up_to_the_size_of_one_read():
    def piece(member, start, stop, time):
        return Piece(member, start << 10, (stop - start) << 10, f"/{member}", time)

    scattered = [(1, 20, 24, 3), (1, 0, 4, 5), (1, 0, 16, 9), (1, 44, 48, 1), (2, 48, 52, 0)]
    long = [(3, start, start + 32, start) for start in range(0, 160, 32)]

    assert joined(piece(*each) for each in [*scattered, *long]) == [
        piece(1, 0, 24, 3),
        piece(1, 44, 48, 1),
        piece(2, 48, 52, 0),
        piece(3, 0, 128, 0),
        piece(3, 128, 160, 128),
    ]
