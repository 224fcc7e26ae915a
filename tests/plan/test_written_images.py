"""What a built image holds, judged by other people's tools."""

import io
import json
import os
import shutil
import subprocess
import tarfile

import pytest

from tests.support.images import DOCKER, OCI, Item, TestLayout, folder, layer, symlink
from tests.support.project import TOPSTITCH, Project, topstitch
from tests.support.tools import run

EDIT = {"file": "/app/conf.txt", "replace": "slow", "with": "fast"}
FILES = {"app/conf.txt": "mode = slow\n"}


def _published(project):
    result = project.run("publish", "--untested").result
    out = TestLayout(project.folder / "out")
    manifest = out.json(result["digest"])
    return out, manifest, out.json(manifest["config"]["digest"])


def test_layer_keeps_owners_modes_xattrs_and_real_parents(project):
    capability = "\x01\x00\x00\x02\udc80" + "\x00" * 15
    project.base.image(
        [
            {
                "srv": folder(0o750, owner=(7, 8), xattrs={"user.note": "kept"}),
                "srv/conf.txt": Item(
                    "slow", mode=0o4711, owner=(9, 10), xattrs={"security.capability": capability}
                ),
                "srv/other": "",
            },
            {"app": symlink("srv")},
        ]
    )
    project.recipe(project.patch("fast", EDIT))

    out, manifest, _ = _published(project)

    with tarfile.open(out.blob_path(manifest["layers"][-1]["digest"])) as tar:
        seen = {each.name: (each.mode, each.uid, each.gid, each.pax_headers) for each in tar}
    assert list(seen) == ["srv", "srv/conf.txt"]
    assert seen["srv"] == (0o750, 7, 8, {"SCHILY.xattr.user.note": "kept"})
    assert seen["srv/conf.txt"][:3] == (0o4711, 9, 10)
    assert seen["srv/conf.txt"][3]["SCHILY.xattr.security.capability"] == capability


def test_config_is_carried_through_and_changed_as_asked(project):
    runtime = {
        "Env": ["A=1", "B=2"],
        "User": "1000",
        "Healthcheck": {"Test": ["CMD", "true"]},
        "Labels": {"vendor": "x"},
        "Entrypoint": ["old"],
        "Cmd": ["argument"],
        "Unknown": [1, None],
    }
    base = project.base.image([FILES], config=runtime, extra={"vendor.key": {"a": 1}})
    changes = {
        "env": {"A": 3, "C": "$HOME"},
        "labels": {"from": "{{ base.tag }}"},
        "entrypoint": "new 'a b'",
    }
    project.recipe(project.patch("fast", EDIT, upstream="https://example.com/1"), config=changes)

    _, manifest, config = _published(project)

    labels = config["config"].pop("Labels")
    assert config["config"] == {
        "Env": ["A=3", "B=2", "C=$HOME"],
        "User": "1000",
        "Healthcheck": {"Test": ["CMD", "true"]},
        "Entrypoint": ["new", "a b"],
        "Unknown": [1, None],
    }
    assert (config["vendor.key"], len(config["history"])) == ({"a": 1}, 2)
    assert (labels["vendor"], labels["from"]) == ("x", "1.0")
    assert labels["org.opencontainers.image.base.digest"] == base["digest"]
    assert manifest["annotations"]["org.opencontainers.image.base.digest"] == base["digest"]
    assert json.loads(labels["topstitch.patches"]) == [
        {
            "name": "fast",
            "state": "applied",
            "upstream": ["https://example.com/1"],
            "files": ["/app/conf.txt"],
        }
    ]


def _single(layout, family, compression="gzip", **options):
    layout.image([layer(FILES, compression)], family=family, **options)


def _two_platforms(layout, family):
    images = [
        layout.image([{**FILES, "arch": arch}], None, family=family, architecture=arch)
        for arch in ("amd64", "arm64")
    ]
    attestation = layout.image([{"statement": ""}], None, family=family, architecture="unknown")
    attestation["platform"]["os"] = "unknown"
    layout.index([*images, attestation], family=family)


KINDS = {
    "oci": lambda layout: _single(layout, OCI),
    "docker": lambda layout: _single(layout, DOCKER),
    "no history": lambda layout: _single(layout, OCI, extra={"history": None, "config": None}),
    "oci index": lambda layout: _two_platforms(layout, OCI),
    "docker list": lambda layout: _two_platforms(layout, DOCKER),
}


@pytest.mark.parametrize("kind", KINDS)
def test_skopeo_and_crane_accept_it(project, registry, name, tmp_path, kind):
    KINDS[kind](project.base)
    base = registry.push(project.base, f"{name}/base")
    project.recipe(project.patch("fast", EDIT), base=base, image=f"{registry.host}/{name}/app")

    result = project.run("publish", "--untested").result

    image = f"{result['image']}@{result['digest']}"
    assert "PASS" in run("crane", "validate", "--remote", image)
    run(
        "skopeo",
        "copy",
        "--all",
        "--src-tls-verify=false",
        f"docker://{image}",
        f"dir:{tmp_path}/copy",
    )
    root = run("crane", "manifest", image)
    assert ("vnd.oci" if "docker" in kind else "vnd.docker") not in root
    platforms = [each["platform"]["architecture"] for each in json.loads(root).get("manifests", [])]
    assert platforms == (["amd64", "arm64"] if " index" in kind or " list" in kind else [])
    for architecture in platforms or ["amd64"]:
        run("crane", "export", "--platform", f"linux/{architecture}", image, tmp_path / "fs.tar")
        with tarfile.open(tmp_path / "fs.tar") as tar:
            assert tar.extractfile("app/conf.txt").read() == b"mode = fast\n"


@pytest.mark.parametrize("compression", ["gzip", "zstd", "plain"])
def test_skopeo_accepts_a_written_layout(project, tmp_path, compression):
    _single(project.base, OCI, compression)
    project.recipe(project.patch("fast", EDIT), tags="t")

    result = project.run("build", "--no-smoke", "--output", tmp_path / "layout").result

    run("skopeo", "copy", f"oci:{tmp_path}/layout:t", f"dir:{tmp_path}/copy")
    assert (
        json.loads(run("skopeo", "inspect", f"oci:{tmp_path}/layout:t"))["Digest"]
        == result["digest"]
    )


def test_platforms_picks_a_subset_and_names_what_there_is(project):
    _two_platforms(project.base, OCI)
    patch = project.patch("fast", EDIT)
    project.recipe(patch, platforms="linux/arm64/v8")
    index = TestLayout(project.folder / "out").json(
        project.run("publish", "--untested").result["digest"]
    )
    assert [each["platform"]["architecture"] for each in index["manifests"]] == ["arm64"]

    project.recipe(patch, platforms="linux/s390x")
    assert "It has linux/amd64, linux/arm64" in project.run("check", expect=2).stderr


def test_digest_ignores_time_umask_folder_and_cache(project, tmp_path):
    project.base.image([FILES])
    project.recipe(project.patch("fast", EDIT))
    first = project.run("publish", "--untested").result
    elsewhere = Project(
        shutil.copytree(project.folder, tmp_path / "other/place", copy_function=shutil.copy)
    )
    elsewhere.lock.unlink()
    env = {
        **os.environ,
        "TOPSTITCH_CACHE_DIR": str(tmp_path / "cold"),
        "TZ": "Asia/Tokyo",
        "PYTHONHASHSEED": "7",
    }

    done = subprocess.run(
        [*TOPSTITCH, "build", "app.yaml", "--no-smoke", "--output", "o", "--json"],
        cwd=elsewhere.file.parent,
        env=env,
        umask=0o077,
        capture_output=True,
        check=True,
    )

    (second,) = json.load(io.BytesIO(done.stdout))["results"]
    assert (second["digest"], second["tags"]) == (first["digest"], first["tags"])


def test_digest_of_a_known_input_never_changes(project):
    """Published images are verified by rebuilding them, so a release must not move this."""
    project.base.image([layer(FILES, "plain")])
    project.recipe(project.patch("fast", EDIT))
    result = project.run("publish", "--untested").result
    assert (result["tags"], result["digest"]) == (
        ["1.0-ff6a405d89c2"],
        "sha256:72026ac94a5b1c883fbca806dd74f877069ee884d91b8b2edd9998ede2c4d0bb",
    )


def test_image_that_is_already_patched_keeps_its_patches(project):
    project.base.image([{**FILES, "app/b": "one"}])
    fast = project.patch("fast", EDIT)
    project.recipe(fast, tags="first")
    project.run("publish", "--untested")

    project.recipe(fast, base="oci:../out:first")
    again = project.run("publish", "--untested")
    assert again.states == {"fast": "present"}
    assert "already holds fast" in again.stderr

    project.recipe(
        project.patch("two", {"file": "/app/b", "replace": "one", "with": "two"}),
        base="oci:../out:first",
    )
    _, manifest, config = _published(project)
    listed = json.loads(config["config"]["Labels"]["topstitch.patches"])
    assert ([each["name"] for each in listed], len(manifest["layers"])) == (["fast", "two"], 3)


def test_default_tag_follows_rendered_labels(project):
    project.base.image([FILES], extra={"created": "not a time"})
    text = project.recipe(config={"labels": {"by": "{{ recipe }}"}}).read_text()
    project.write("recipes/other.yaml", text)
    results = topstitch("publish", project.file.parent, "--untested", "--json").json["results"]
    assert len({result["tags"][0] for result in results}) == 2
