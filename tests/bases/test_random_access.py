"""Any bytes of any file of a layer, whatever its compression, and whatever the registry does."""

import gzip
import os
import random
import tarfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.faulty_registry import Answer, fronting
from tests.support.images import StoredLayer, TestLayout, digest, hardlink, layer, tar_of
from topstitch.bases.reader import BaseReader
from topstitch.errors import OutsideError
from topstitch.layers import inflater, spans
from topstitch.oci.reference import parse_argument
from topstitch.progress import SILENT
from topstitch.store.cache import Cache

SPAN = 32 << 10


def words(size, seed):
    """A binary that deflates into many blocks, with matches that reach across them."""
    chance = random.Random(seed)
    vocabulary = [chance.randbytes(chance.randint(2, 12)) for _ in range(900)]
    return (b"\0" + b"".join(chance.choices(vocabulary, k=size // 5)))[:size]


FILES = {
    "/lib/words.so": words(1_500_000, 1),
    "/lib/noise.so": b"\0" + random.Random(2).randbytes(200_000),
    "/lib/zeros.so": bytes(3_000_000),
    "/lib/tiny.so": b"\0x",
    "/etc/motd": b"hello\n",
}
TAR = tar_of({**FILES, "/lib/same.so": hardlink("/lib/words.so")})


def deflated(strategy=zlib.Z_DEFAULT_STRATEGY, flush_every=None):
    packer = zlib.compressobj(6, zlib.DEFLATED, 31, 5, strategy)
    step = flush_every or len(TAR)
    parts = (TAR[start : start + step] for start in range(0, len(TAR), step))
    packed = (packer.compress(part) + packer.flush(zlib.Z_SYNC_FLUSH) for part in parts)
    return b"".join(packed) + packer.flush()


GZIPS = {
    "gzip": deflated,
    "stored blocks": lambda: gzip.compress(TAR, 0),
    "fixed codes": lambda: deflated(zlib.Z_FIXED),
    "flushed, as by pigz": lambda: deflated(flush_every=50_000),
    "many members, as in eStargz": lambda: b"".join(
        gzip.compress(TAR[start : start + 30_001], 1) for start in range(0, len(TAR), 30_001)
    ),
    "padded": lambda: deflated() + bytes(70_000),
}


def stored(form):
    return StoredLayer(GZIPS[form](), digest(TAR), "gzip") if form in GZIPS else layer(TAR, form)


@pytest.fixture(autouse=True)
def _small_spans(monkeypatch):
    monkeypatch.setattr(spans, "_STORED_BYTES", SPAN)


@pytest.fixture
def front(registry):
    with fronting(registry.host) as running:
        yield running


class Opened:
    def __init__(self, base):
        self.reader = BaseReader(Cache.default(), SILENT)
        (self.image,) = self.reader.open(parse_argument(base)).images.images
        self.reader.list_all(self.image)
        self.files = self.reader.files(self.image)

    def read(self, path, offset, size):
        provider, row = self.files.lookup(path)
        return provider.read_at(row, offset, size)

    def assert_right(self, count=40):
        chance = random.Random(7)
        reads = [
            (path, chance.randrange(len(data) + 2), chance.choice([1, 4096, 300_000]))
            for path, data in FILES.items()
            for _ in range(count)
        ]
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(lambda read: self.read(*read), reads))
        assert found == [FILES[path][offset : offset + size] for path, offset, size in reads]
        assert self.read("/lib/same.so", 0, 1 << 30) == FILES["/lib/words.so"]


@pytest.fixture
def served(tmp_path, registry, front, name):
    def serve(form="gzip"):
        (layout := TestLayout(tmp_path / "base")).image([stored(form)])
        registry.push(layout, name)
        opened = Opened(base := f"{front.host}/{name}:1.0")
        front.requests.clear()
        return opened, base

    return serve


@pytest.mark.parametrize("form", [*GZIPS, "plain", "zstd"])
def test_any_bytes_of_any_file(tmp_path, form):
    TestLayout(tmp_path).image([stored(form)])
    opened = Opened(f"oci:{tmp_path}:1.0")

    opened.assert_right()

    was_unpacked = Path(os.environ["TOPSTITCH_CACHE_DIR"], "unpacked").exists()
    assert was_unpacked == (form == "zstd")


@pytest.mark.parametrize("form", ["gzip", "plain"])
def test_a_read_fetches_its_span_once(served, front, form):
    opened, base = served(form)

    assert opened.read("/lib/words.so", 900_000, 10) == FILES["/lib/words.so"][900_000:900_010]
    assert Opened(base).read("/lib/words.so", 900_001, 1) == FILES["/lib/words.so"][900_001:900_002]

    (request,) = [each for each in front.requests if "Range" in each.headers]
    assert request.sent < 2 * SPAN


def test_prefetched_spans_need_no_further_request(served, front):
    opened, _ = served()
    provider, row = opened.files.lookup("/lib/words.so")
    wanted = provider.spans_of(row, 100_000, 800_000)

    opened.reader.prefetch({provider: [*wanted, 10_000, -1]})

    assert len(front.requests) == len(wanted) > 4
    assert provider.read_at(row, 100_000, 800_000) == FILES["/lib/words.so"][100_000:900_000]
    assert len(front.requests) == len(wanted)
    assert provider.used_spans == set(wanted)


@pytest.mark.parametrize("fault", ["ignores", "misplaces", "rejects", "corrupts"])
def test_bad_ranges_cost_one_pass(served, front, fault):
    def mishandle(request):
        if "Range" not in request.headers:
            return None
        if fault == "corrupts":
            real = front.forward(request)
            return replace(real, body=real.body[::-1])
        headers = {"Range": "bytes=5-"} if fault == "misplaces" else {}
        return (
            Answer(416) if fault == "rejects" else front.forward(replace(request, headers=headers))
        )

    opened, _ = served()
    front.on("GET .*/blobs/", mishandle)

    opened.assert_right()

    assert len([each for each in front.requests if "Range" not in each.headers]) == 1
    assert fault == "corrupts" or len(front.requests) == 2


def test_corrupt_layer_gives_no_bytes(served, front):
    def corrupt(request):
        real = front.forward(request)
        return replace(real, body=real.body[:-20] + bytes(20))

    opened, _ = served()
    front.on("GET .*/blobs/", corrupt)

    with pytest.raises(OutsideError, match="is corrupt"):
        opened.read("/lib/words.so", 500_000, 10)


@pytest.mark.parametrize(("form", "section"), [("gzip", "spans"), ("zstd", "unpacked")])
@pytest.mark.parametrize(
    "damage", [lambda data: data[:9] + data[9:-99][::-1] + data[-99:], bytes.lower]
)
def test_damaged_cache_is_fetched_again(tmp_path, form, section, damage):
    TestLayout(tmp_path).image([stored(form)])
    Opened(f"oci:{tmp_path}:1.0").assert_right(5)
    files = list(Path(os.environ["TOPSTITCH_CACHE_DIR"], section).glob("[!.]*"))
    assert files
    for file in files:
        file.write_bytes(damage(file.read_bytes()))

    Opened(f"oci:{tmp_path}:1.0").assert_right(5)


def test_one_huge_deflate_block_is_not_held_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(spans, "_LARGEST", 100_000)
    TestLayout(tmp_path).image([stored("gzip")])
    opened = Opened(f"oci:{tmp_path}:1.0")

    assert not opened.files.lookup("/lib/zeros.so")[0].listing.has_spans
    opened.assert_right(5)


def test_zlib_ng_without_its_c_interface(tmp_path, monkeypatch):
    monkeypatch.setattr(inflater, "is_available", lambda: False)
    TestLayout(tmp_path).image([stored("gzip")])

    Opened(f"oci:{tmp_path}:1.0").assert_right(5)


def test_same_tar_in_another_compression_gets_spans_of_its_own(tmp_path):
    for form in ("gzip", "fixed codes", "plain"):
        TestLayout(tmp_path).image([stored(form)])
        Opened(f"oci:{tmp_path}:1.0").assert_right(5)

    assert not Path(os.environ["TOPSTITCH_CACHE_DIR"], "unpacked").exists()


def test_rows_keep_the_time(tmp_path):
    entry = tarfile.TarInfo("dated")
    entry.mtime = 1_700_000_000.75
    TestLayout(tmp_path).image([entry.tobuf(tarfile.PAX_FORMAT) + bytes(1024)])

    assert Opened(f"oci:{tmp_path}:1.0").files.lookup("/dated")[1].mtime == 1_700_000_000
