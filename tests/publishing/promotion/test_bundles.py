"""Bundles: to one file, and from it to a site that has no recipe and no other network."""

import io
import json
import shutil
import tarfile

import pytest

from tests.support.attestations import documents, write_recipe
from tests.support.project import topstitch
from tests.support.promotions import BIG, promote, promoted, publish, referrers, staged
from tests.support.tools import run
from topstitch.oci.digest import digest_of
from topstitch.store.layout_tar import blob_path


def test_a_bundle_is_a_layout_and_fills_a_closed_site(project, watched, production, name, tmp_path):
    staging, site = staged(project, watched, name), f"{production.host}/{name}"
    digest, bundle = publish(project)["digest"], tmp_path / "app.tar"
    attached, tags = referrers(staging, digest), watched.tags(f"{name}/app")

    promote(project.file, bundle)

    assert promoted(project) == [{"digest": digest, "kind": "bundle", "to": "app.tar"}]
    first = bundle.read_bytes()
    promote(project.file, bundle)
    assert bundle.read_bytes() == first
    shutil.rmtree(project.folder)
    watched.requests.clear()
    assert "untested" in topstitch("promote", bundle, site, expect=1).stderr
    assert promote(bundle, site).result["digest"] == digest
    assert watched.requests == []
    run("crane", "validate", "--remote", f"{site}:stable")
    assert (referrers(site, digest), production.tags(name)) == (attached, tags)
    run(
        "oras",
        "copy",
        "-r",
        "--from-oci-layout",
        "--to-plain-http",
        f"{bundle}:stable",
        f"{site}/b",
    )
    assert documents(f"{site}/b", digest) == documents(site, digest)


@pytest.mark.parametrize("has_record", [True, False])
def test_without_the_base_only_the_patch_travels(
    project, registry, production, front, name, tmp_path, has_record
):
    staged(project, registry, name, attestations=has_record, layer_index=has_record)
    digest, bundle, site = publish(project)["digest"], tmp_path / "a.tar", f"{front.host}/{name}"

    promote(project.file, bundle, "--without-base")

    assert bundle.stat().st_size < BIG / 50
    assert b"topstitch.layer-index" not in bundle.read_bytes()
    for options in ([], ["--base-from", f"{site}/base"]):
        assert "lacks 2 of the layers" in promote(bundle, site, *options, expect=3).stderr
    assert front.seen("^(PUT|POST)") == []

    production.push(project.base, f"{name}/base")
    promote(bundle, site, "--base-from", f"{site}/base")
    assert sum(len(each.body) for each in front.requests) < BIG / 50
    run("crane", "validate", "--remote", f"{site}@{digest}")

    second = publish(project, "mended")["digest"]
    promote(project.file, bundle, "--without-base")
    promote(bundle, site)
    assert run("crane", "digest", f"{site}:stable").strip() == second


def repacked(data, change):
    """The tar with each member's content passed through `change`. None drops the member."""
    out = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(data)) as old, tarfile.open(fileobj=out, mode="w") as new:
        for member in old:
            if (content := change(member.name, old.extractfile(member).read())) is not None:
                member.name, member.size = f"./{member.name}", len(content)
                new.addfile(member, io.BytesIO(content))
    return out.getvalue()


def test_any_damage_is_refused_before_a_request(project, front, name, tmp_path):
    write_recipe(project, floating_tags=["stable"])
    publish(project)
    promote(project.file, bundle := tmp_path / "app.tar")
    whole = bundle.read_bytes()
    with tarfile.open(bundle) as tar:
        members = [each for each in tar if each.name != "oci-layout"]
    damaged = [b"", b"not a tar", whole[: len(whole) // 2], whole.replace(b"stable", b"stably", 1)]
    for each in members:
        at = each.offset_data + each.size // 2
        damaged.append(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        damaged.append(repacked(whole, lambda n, data, gone=each.name: None if n == gone else data))

    for data in damaged:
        bundle.write_bytes(data)
        assert "app.tar: " in promote(bundle, f"{front.host}/{name}", expect=2).stderr

    assert (len(members) > 10, front.requests) == (True, [])
    bundle.write_bytes(whole.replace(b'"topstitch.bundle":"1"', b'"topstitch.bundle":"2"'))
    assert "Upgrade" in promote(bundle, f"{front.host}/{name}", expect=2).stderr
    bundle.write_bytes(repacked(whole, lambda _, data: data))
    promote(bundle, f"{front.host}/{name}")


def test_another_file_is_not_replaced_unasked(project):
    write_recipe(project)
    publish(project)
    file = project.write("models.tar", "weights")

    assert "not a bundle" in promote(project.file, file, expect=2).stderr
    assert file.read_text() == "weights"
    promote(project.file, file, "--force")
    assert tarfile.is_tarfile(file)


@pytest.mark.parametrize("file", ["app.tar.gz", "app.TGZ", "app.tar.part1", "recipes/app.yaml"])
def test_a_source_that_is_no_bundle_or_recipe_is_named_as_such(project, file):
    source = project.write(file, b"\x1f\x8b")
    is_folder = file.endswith(".yaml")

    error = promote(source.parent if is_folder else source, project.folder / "b.tar", expect=2)

    assert ("Name one recipe" if is_folder else "one FILE.tar") in error.stderr


def test_stray_files_are_ignored_and_null_annotations_are_absent(project, tmp_path):
    write_recipe(project)
    publish(project)
    promote(project.file, bundle := tmp_path / "app.tar")
    whole, copy = bundle.read_bytes(), tmp_path / "copy.tar"
    with tarfile.open(bundle) as tar:
        index = json.load(tar.extractfile("index.json"))

    for name, code in (("topstitch.absent-layers", 0), ("topstitch.image", 2)):
        raw = json.dumps(index | {"annotations": index["annotations"] | {name: None}}).encode()
        files = {"index.json": raw, blob_path(digest_of(raw)): raw, "blobs/sha256/._a": b"\0"}
        with tarfile.open(bundle, "a") as tar:
            for path, data in files.items():
                member = tarfile.TarInfo(path)
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
        assert (name in promote(bundle, copy, expect=code).stderr) == bool(code)
        assert copy.read_bytes() == whole
