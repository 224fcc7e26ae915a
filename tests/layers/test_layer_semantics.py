"""The file view against the rules of layers, and against an independent unpacker."""

import gzip
import os
import random
import stat
import struct
import tarfile

import pytest
import zstandard

from tests.support.images import (
    Item,
    StoredLayer,
    digest,
    folder,
    hardlink,
    layer,
    symlink,
    tar_of,
)
from tests.support.project import image_files
from tests.support.tools import run
from topstitch.errors import InputError, OutsideError
from topstitch.files.view import Kind, read_file, real_path, walk


@pytest.fixture
def view(project):
    def of(*layers):
        project.base.image(layers)
        return image_files(f"oci:{project.base.path}:1.0")

    return of


def test_whiteout_hides_lower_layers_but_not_its_own(view):
    files = view({"d/x/old": "", "d/y": ""}, {"d/x/new": "", "d/.wh.x": "", "d/.wh.y": ""})
    assert [path for path, _ in walk(files, "/")] == ["/d", "/d/x", "/d/x/new"]


def test_opaque_marker_counts_wherever_it_stands(view):
    files = view({"d/old": "", "kept": ""}, {"d/new": "", "d/.wh..wh..opq": ""})
    assert (files.names("/d"), files.entry("/d/old"), files.names("/")) == (
        ["new"],
        None,
        ["d", "kept"],
    )


def test_last_duplicate_wins_however_it_is_spelt(view):
    assert view(tar_of([("a/f", "first"), ("./a/f", "last")])).read("/a/f") == b"last"


def test_hard_link_keeps_its_content_when_the_other_name_is_replaced(view):
    files = view({"a": "shared", "b": hardlink("a")}, {"a": "new", "c": hardlink("b")})
    assert [files.read(f"/{name}") for name in "abc"] == [b"new", b"shared", b"shared"]


def test_links_resolve_inside_the_image(view):
    files = view({"usr/lib/f": "x", "lib": symlink("usr/lib"), "up": symlink("../../../lib/f")})
    assert (real_path(files, "/up"), read_file(files, "/lib/../lib/f")) == ("/usr/lib/f", b"x")


def test_link_loop_is_a_clear_error(view):
    with pytest.raises(InputError, match="loop of symbolic links"):
        real_path(view({"a": symlink("b"), "b": symlink("/a")}), "/a/f")


@pytest.mark.parametrize("tar_format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_long_and_foreign_names(view, tar_format):
    path = "/" + "long/" * 60 + "naïve-\udcff.py"
    assert view(tar_of({path: "x"}, format=tar_format)).read(path) == b"x"


def test_implied_folder_keeps_the_attributes_below_it(view):
    files = view({"tmp": folder(0o1777)}, tar_of({"tmp/f": ""}, parents=False))
    assert files.entry("/tmp").mode == 0o1777


def _in_pieces(tar, compress):
    return b"".join(compress(tar[at : at + 700]) for at in range(0, len(tar), 700))


@pytest.mark.parametrize(
    ("compression", "store"),
    [
        ("plain", bytes),
        ("gzip", lambda tar: _in_pieces(tar, gzip.compress)),
        ("gzip", zstandard.compress),
        (
            "zstd",
            lambda tar: struct.pack("<II", 0x184D2A50, 0) + _in_pieces(tar, zstandard.compress),
        ),
    ],
    ids=["plain", "gzip members", "mislabelled", "zstd frames"],
)
def test_every_compression_is_read_to_its_end(view, compression, store):
    binary = random.Random(1).randbytes(9000) + b"\0"
    tar = tar_of({"binary": b"\0" + binary, "last": "text"})
    files = view(StoredLayer(store(tar), digest(tar), compression))
    assert (files.read("/last"), files.read("/binary")) == (b"text", b"\0" + binary)


def test_empty_layer_and_missing_end_marker(view):
    files = view(b"", tar_of({"f": "x"})[:513], bytes(1024))
    assert (files.names("/"), files.read("/f")) == (["f"], b"x")


@pytest.mark.parametrize(
    "damage",
    [lambda tar: tar[:1024] + b"?" + tar[1025:], lambda tar: tar[:1100], lambda tar: tar[:1700]],
    ids=["bad header", "cut in a header", "cut in content"],
)
def test_damaged_tar_is_an_error_and_not_an_early_end(view, damage):
    with pytest.raises(OutsideError, match="not a whole tar"):
        view(damage(tar_of({"a": "x", "b": "y" * 2000}))).entry("/a")


def test_layer_that_misses_its_diff_id_is_refused(view):
    with pytest.raises(OutsideError, match="corrupt"):
        view(StoredLayer(layer({"a": "x"}).blob, digest(b"other"), "gzip")).entry("/a")


def _random_layer(rng):
    entries = []

    def fill(parent, depth):
        if parent and rng.random() < 0.2:
            entries.append((f"{parent}.wh..wh..opq", ""))
        for name in rng.sample("abcd", rng.randint(1, 4)):
            path, roll = parent + name, rng.random()
            owned = {"mode": rng.choice([0o755, 0o750, 0o700]), "owner": rng.choice(_OWNERS)}
            regular = [known for known, item in entries if getattr(item, "data", None)]
            if roll < 0.25:
                entries.append((f"{parent}.wh.{name}", ""))
                if roll < 0.15:
                    continue
                roll = rng.uniform(0.25, 1)
            if roll < 0.65 and depth < 3:
                entries.append((path, folder(**owned)))
                fill(f"{path}/", depth + 1)
            elif roll < 0.75:
                entries.append((path, symlink(rng.choice(["a", "../b", "/c/d"]))))
            elif roll < 0.82 and regular:
                entries.append((path, hardlink(rng.choice(regular))))
            else:
                for _ in range(rng.choice([1, 1, 2])):
                    entries.append((path, Item(rng.randbytes(rng.randint(1, 600)), **owned)))

    fill("", 0)
    return layer(tar_of(entries, parents=False), rng.choice(["gzip", "plain"]))


_IS_ROOT = os.geteuid() == 0
_OWNERS = [(0, 0), (1000, 44)] if _IS_ROOT else [(0, 0)]


def _unpacked(root):
    for path in root.rglob("*"):
        if any(parent.is_symlink() for parent in path.parents):
            continue
        status = path.lstat()
        owned = (stat.S_IMODE(status.st_mode), status.st_uid * _IS_ROOT, status.st_gid * _IS_ROOT)
        name = f"/{path.relative_to(root)}"
        if path.is_symlink():
            yield name, (Kind.SYMLINK, os.readlink(path))
        else:
            yield (
                name,
                (Kind.FOLDER, owned) if path.is_dir() else (Kind.FILE, owned, path.read_bytes()),
            )


def _viewed(files):
    for path, entry in walk(files, "/"):
        owned = (entry.mode, entry.uid, entry.gid)
        if entry.kind is Kind.SYMLINK:
            yield path, (entry.kind, entry.link)
        else:
            yield (
                path,
                (entry.kind, owned, *([files.read(path)] if entry.kind is Kind.FILE else [])),
            )


@pytest.mark.parametrize("seed", range(40))
def test_view_agrees_with_umoci(project, view, tmp_path, seed):
    rng = random.Random(seed)
    files = view(*(_random_layer(rng) for _ in range(rng.randint(2, 5))))
    rootless = [] if _IS_ROOT else ["--rootless"]
    run(
        "umoci",
        "raw",
        "unpack",
        *rootless,
        "--image",
        f"{project.base.path}:1.0",
        tmp_path / "root",
    )

    expected = dict(_unpacked(tmp_path / "root"))

    assert dict(_viewed(files)) == expected
    for path in ("/" + "/".join(rng.choices("abcd", k=rng.randint(1, 4))) for _ in range(60)):
        assert (files.entry(path) is not None) == (path in expected)
