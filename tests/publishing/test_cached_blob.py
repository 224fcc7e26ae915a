"""Large blobs of the layer index wait in the cache until they are pushed."""

from topstitch.publishing.cached_blob import cached_blob
from topstitch.store.cache import Cache


def test_a_blob_outlasts_the_pruning_of_a_full_cache(tmp_path):
    cache = Cache(tmp_path / "cache", limit=10)

    blobs = [cached_blob("text/plain", [each] * 20, cache, "blobs") for each in (b"a", b"b")]

    assert [b"".join(blob.chunks()) for blob in blobs] == [b"a" * 20, b"b" * 20]
