"""What is fetched, what is kept, and what survives damage, kills and a full disk."""

import errno
import os
import resource
import shutil
import subprocess
import sys
import tracemalloc

import pytest

from tests.support.images import SITE, TestLayout
from tests.support.project import TOPSTITCH, image_files, topstitch
from topstitch.layers import scan
from topstitch.store.cache import Cache, parse_size


def layer_requests(front, base):
    return front.seen(f"GET .*({base.top}|{base.lower})")


def start(job, **options):
    command = [*TOPSTITCH, "publish", job.project.file, "--untested"]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def test_cold_reads_the_top_layer_only_and_warm_reads_none(job, front, base):
    job.publish()
    assert [request.sent for request in layer_requests(front, base)] == [base.top_size]

    front.requests.clear()
    job.configure({"file": "app/core.py", "replace": "7", "with": "8"})
    job.publish()
    assert layer_requests(front, base) == []


def test_bases_share_the_listings_of_their_layers(job, front, base, registry, name):
    job.publish()
    job.configure(
        base=f"{front.host}/{registry.push(base.layout, f'{name}/twin').partition('/')[2]}"
    )
    front.requests.clear()

    assert job.project.run("check").states == {"fix": "applied"}
    assert layer_requests(front, base) == []


def test_docker_is_not_imported_for_a_base_that_it_lacks(job):
    script = (
        "import sys; from topstitch.cli.main import run; "
        "sys.exit(run(sys.argv[1:]) or 'docker' in sys.modules)"
    )

    subprocess.run(
        [sys.executable, "-c", script, "publish", job.project.file, "--untested"], check=True
    )


def test_binaries_cost_their_spans_once(job, front, base):
    paths = [f"{SITE}/app/native_{n}.so" for n in range(3)]
    files = image_files(job.keys["base"])
    contents = [files.read(path) for path in paths]
    assert {len(content) for content in contents} == {100_001}
    assert len(set(contents)) == 3
    assert len(layer_requests(front, base)) == 2

    assert list(map(image_files(job.keys["base"]).read, paths)) == contents
    assert len(layer_requests(front, base)) == 2

    for file in job.cache.glob("spans/[!.]*"):
        file.write_bytes(file.read_bytes().swapcase())
    assert list(map(image_files(job.keys["base"]).read, paths)) == contents
    assert len(layer_requests(front, base)) == 3


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: b"?" * len(data),
        lambda data: data.replace(b"core.py", b"cord.py"),
    ],
    ids=["empty", "truncated", "overwritten", "one letter"],
)
def test_damaged_listing_heals(job, front, base, damage):
    digest = job.publish()
    (file,) = job.cache.glob("layers/*.sqlite")
    whole = file.read_bytes()
    file.write_bytes(damage(whole))

    assert job.publish() == digest
    assert file.read_bytes() == whole


def test_damaged_plain_file_heals(tmp_path):
    cache, made = Cache(tmp_path), []

    def get():
        return cache.file("things", "one", lambda to: made.append(to.write_text("right")))

    assert (get().read_text(), get().read_text(), len(made)) == ("right", "right", 1)
    get().write_text("wrong")
    assert get().read_text() == "right"


def test_processes_share_one_download(job, front, base, right_digest):
    processes = [start(job) for _ in range(3)]

    for process in processes:
        said = process.communicate()[0]
        assert (process.returncode, right_digest in said) == (0, True), said
    assert len(layer_requests(front, base)) == 1


@pytest.mark.parametrize("moment", ["GET .*{top}", "PUT .*/uploads/", "PUT .*/manifests/1.0-"])
def test_run_after_a_kill_is_right(job, front, base, registry, right_digest, moment):
    front.on(moment.format(top=base.top), front.cut(150_000 if "GET" in moment else -1, stall=True))
    with start(job) as process:
        assert front.stalled.wait(120)
        process.kill()
    assert not job.project.lock.exists()
    front.heal()

    assert job.publish() == right_digest
    assert right_digest in job.project.lock.read_text()
    assert [file.suffix for file in job.cache_files()] == [".sqlite"]


def test_interrupted_download_ends_without_a_traceback(job, front, base):
    front.on(f"GET .*{base.top}", front.cut(150_000, stall=True))
    with start(job) as process:
        assert front.stalled.wait(120)
        process.terminate()
        said = process.communicate()[0]

    assert process.returncode == 130, said
    assert "Traceback" not in said
    assert job.cache_files() == []


def test_full_disk(job, registry, right_digest):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    process = start(job, preexec_fn=no_room, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    said = process.communicate()[0]

    assert process.returncode == 3, said
    assert "Free some space" in said
    assert (job.cache_files(), job.project.lock.exists(), registry.tags(job.name)) == (
        [],
        False,
        [],
    )
    assert job.publish() == right_digest


def test_cache_folder_that_is_a_file(job):
    job.cache.write_text("")

    assert "set TOPSTITCH_CACHE_DIR" in job.fails()


def test_unreadable_source_is_not_blamed_on_the_cache(tmp_path):
    def make(_):
        raise PermissionError(errno.EACCES, "Permission denied", str(tmp_path / "base/blob"))

    with pytest.raises(PermissionError, match="base/blob"):
        Cache(tmp_path / "cache").file("things", "one", make)


def test_limit_smaller_than_one_listing(job, right_digest, monkeypatch):
    monkeypatch.setenv("TOPSTITCH_CACHE_LIMIT", "1kB")

    assert job.publish() == right_digest
    assert job.cache_files() == []


def test_limit_removes_the_least_recently_used_and_spares_leases(tmp_path):
    cache = Cache(tmp_path, 350)
    cache.file("wheels", "leased", lambda to: to.write_bytes(bytes(100)))
    for age, name in enumerate("abac"):
        cache.load(
            "layers", name, lambda to: to.write_bytes(bytes(100)), lambda file: file.read_bytes()
        )
        if name != "a" or not age:
            os.utime(tmp_path / "layers" / name, (age, age))

    assert {entry.path.name for entry in cache.entries()} == {"leased", "a", "c"}


def test_command_shows_prunes_and_clears_only_its_own(job):
    job.publish()
    (listing,) = job.cache_files()
    size = listing.stat().st_size
    shutil.rmtree(job.cache / "configs")
    shutil.rmtree(job.cache / "manifests")
    (job.cache / "photos").mkdir()
    (job.cache / "photos/cat.jpg").write_text("mine")
    (job.cache / "layers/.dead.partial").write_text("left by a kill")

    assert topstitch("cache", "--json").json["sections"] == [
        {"name": "layers", "entries": 1, "size": size}
    ]
    assert str(job.cache) in topstitch("cache").stdout
    with Cache.default().scratch("layers") as live:
        live.write_text("being written")
        assert topstitch("cache", "prune", "--json").json["freed"] == 0
        assert list(job.cache.glob("layers/*.partial")) == [live]
    assert topstitch("cache", "prune", "--to", "1kB", "--json").json["freed"] == size
    (Cache.default().path("git", "clone") / "objects").mkdir(parents=True)
    assert topstitch("cache", "clear", "--json").json["sections"] == []
    assert [file.name for file in job.cache_files()] == ["cat.jpg"]
    topstitch("cache", "clear", "--to", "1GB", expect=2)


def test_sizes():
    sizes = ["0", "512", "1.5 GB", "2gib", "10M"]
    assert [parse_size(size, "") for size in sizes] == [0, 512, 1.5e9, 2 << 30, 1e7]


def test_text_data_does_not_crowd_the_cache(job, tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "_ALWAYS_KEPT_BYTES", 1)
    data = {f"/data/{n}.json": os.urandom(300_000).hex() for n in range(20)}
    TestLayout(tmp_path / "base").image([{**data, "/last.py": "kept = True\n"}])
    files = image_files(f"oci:{tmp_path}/base:1.0")

    assert files.read("/last.py") == b"kept = True\n"
    (listing,) = job.cache_files()
    assert listing.stat().st_size < 1_000_000
    assert files.read("/data/19.json").decode() == data["/data/19.json"]


def test_memory_does_not_follow_the_layer(tmp_path):
    TestLayout(tmp_path / "base").image([{"/weights": bytes(100 << 20), "/a.py": "a = 1\n"}])
    tracemalloc.start()
    try:
        assert image_files(f"oci:{tmp_path}/base:1.0").read("/a.py") == b"a = 1\n"
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()


def test_a_config_is_fetched_again_only_if_it_is_damaged(job, front):
    digest = job.publish()
    (config,) = job.cache.glob("configs/[!.]*")

    def fetches():
        return sum(config.name in str(each) and "GET" in str(each) for each in front.requests)

    assert (job.publish(), fetches()) == (digest, 1)
    config.write_text("{}")
    assert (job.publish(), fetches()) == (digest, 2)
