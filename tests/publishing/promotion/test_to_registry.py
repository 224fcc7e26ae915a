"""`promote` to another registry, judged by crane and oras."""

import json

import pytest

from tests.support.attestations import documents, write_recipe, write_two_platforms
from tests.support.faulty_registry import Answer
from tests.support.project import topstitch
from tests.support.promotions import (
    BIG,
    delete_manifest,
    promote,
    promoted,
    publish,
    referrers,
    staged,
)
from tests.support.tools import run

WRITES = "^(PUT|POST)"


def test_the_digest_arrives_whole_with_all_that_is_beside_it(
    project, registry, production, front, name
):
    staging, target = staged(project, registry, name), f"{front.host}/{name}"
    published = publish(project)
    digest = published["digest"]
    project.write("note.txt", "approved")
    attach = ["attach", "--plain-http", "--artifact-type", "text/approval"]
    attestation = referrers(staging, digest)[0]
    run("oras", *attach, f"{staging}@{attestation}", "note.txt", cwd=project.folder)

    result = promote(project.file, target).result

    assert (result["digest"], result["tags"]) == (digest, published["tags"])
    assert [each.target.rpartition("/")[2] for each in front.seen(WRITES)[-2:]] == result["tags"]
    run("crane", "validate", "--remote", f"{target}:stable")
    assert run("crane", "digest", f"{target}:stable").strip() == digest
    assert production.tags(name) == registry.tags(f"{name}/app")
    assert documents(target, digest) == documents(staging, digest)
    assert referrers(target, attestation) == referrers(staging, attestation) != []
    index = json.loads(project.lock.read_text())["published"][0]["layer_index"]
    run("oras", "copy", "--from-plain-http", "--to-oci-layout", f"{target}@{index}", "index:i",
        cwd=project.folder)  # fmt: skip
    assert promoted(project) == [{"digest": digest, "kind": "registry", "to": target}]

    front.requests.clear()
    lock = project.lock.read_text()
    promote(project.file, target)
    assert (front.seen(WRITES), project.lock.read_text()) == ([], lock)

    second = publish(project, "mended")["digest"]
    promote(project.file, target)
    assert sum(len(each.body) for each in front.requests) < BIG / 50
    assert run("crane", "digest", f"{target}:stable").strip() == second


def test_within_one_registry_layers_are_mounted(project, watched, name):
    staged(project, watched, name)
    digest = publish(project)["digest"]
    watched.requests.clear()

    promote(project.file, f"{watched.host}/{name}/prod")

    layers = json.loads(run("crane", "manifest", f"{watched.host}/{name}/prod@{digest}"))["layers"]
    moved = [path for method, path in watched.requests if method in ("GET", "PUT")]
    assert [path for path in moved for each in layers if each["digest"][7:] in path] == []


@pytest.mark.parametrize("cut", ["PUT .*/blobs/", "PUT .*/manifests/sha256-[0-9a-f]+$"])
def test_a_copy_that_was_cut_sets_no_tag_and_resumes(
    project, registry, production, front, name, cut
):
    staging, target = staged(project, registry, name), f"{front.host}/{name}"
    digest = publish(project)["digest"]
    patch_layer = json.loads(run("crane", "manifest", f"{staging}@{digest}"))["layers"][-1]
    run("oras", "copy", "--from-plain-http", "--to-plain-http", f"{registry.host}/{name}/base:1.0",
        f"{target}:sha256-base")  # fmt: skip
    only = patch_layer["digest"][7:] if "blobs" in cut else ""
    front.on(f"{cut}.*{only}", Answer(0, stop_after=-1))

    promote(project.file, target, expect=3)

    assert [tag for tag in production.tags(name) if not tag.startswith("sha256-")] == []
    assert promoted(project) == []
    front.heal()
    front.requests.clear()
    promote(project.file, target)
    assert sum(len(each.body) for each in front.requests) < BIG / 50
    assert referrers(target, digest) == referrers(staging, digest)
    run("crane", "validate", "--remote", f"{target}:stable")


def test_only_floating_tags_move(project, registry, production, front, name):
    staged(project, registry, name)
    tag, target = publish(project)["tags"][0], f"{front.host}/{name}"
    run("crane", "copy", f"{registry.host}/{name}/base:1.0", f"{production.host}/{name}:{tag}")

    assert f"{tag} already names" in promote(project.file, target, expect=1).stderr
    assert front.seen(WRITES) == []
    digest = promote(project.file, target, "--force").result["digest"]
    assert run("crane", "digest", f"{target}:{tag}").strip() == digest


def test_an_index_in_a_layout_goes_with_its_attestations(project, production, name):
    write_two_platforms(project)
    write_recipe(project)
    published, target = publish(project), f"{production.host}/{name}"

    promote(project.file, target)

    run("crane", "validate", "--remote", f"{target}@{published['digest']}")
    assert documents(target, published["digest"]).keys() == {"provenance", "untested", "pedigree"}


def test_each_base_goes_unless_one_is_named(project, production, name):
    for tag in ("1.0", "2.0"):
        project.base.image([{"/etc/app.conf": f"broken {tag}"}], tag)
    write_recipe(project, base=["oci:../base:1.0", "oci:../base:2.0"])
    digests = [each["digest"] for each in project.run("publish", "--untested").json["results"]]
    target = f"{production.host}/{name}"

    assert promote(project.file, target, "--to", "2.0").result["digest"] == digests[1]
    for _ in range(2):
        assert [e["digest"] for e in promote(project.file, target).json["results"]] == digests
    assert [each["digest"] for each in promoted(project)] == digests
    assert "--to" in promote(project.file, project.folder / "a.tar", expect=2).stderr


def test_it_says_when_the_newest_publication_is_on_an_earlier_base(project, production, name):
    for tag in ("1.0", "2.0"):
        project.base.image([{"/etc/app.conf": f"broken {tag}"}], tag)
    write_recipe(project, base="oci:../base:1.0")
    project.run("publish", "--untested")
    target = f"{production.host}/{name}"
    assert "is now on" not in promote(project.file, target).stderr

    write_recipe(project, base="oci:../base:2.0")

    assert "is now on oci:../base:2.0" in promote(project.file, target).stderr


def test_a_digest_that_staging_deleted_is_read_from_production(project, registry, production, name):
    staged(project, registry, name)
    digest, target = publish(project)["digest"], f"{production.host}/{name}"
    promote(project.file, target)
    delete_manifest(registry, f"{name}/app", digest)

    promote(project.file, f"{target}/other")

    assert referrers(f"{target}/other", digest) == referrers(target, digest)
    delete_manifest(production, name, digest)
    delete_manifest(production, f"{name}/other", digest)
    assert "no longer holds" in promote(project.file, f"{target}/third", expect=3).stderr


def test_a_registry_that_refuses_our_types_gets_common_ones(project, registry, front, name):
    def refuse(request):
        if json.loads(request.body).get("artifactType", "unknown").count("unknown") == 0:
            return Answer(400, b'{"errors": [{"code": "MANIFEST_INVALID"}]}')
        return None

    staged(project, registry, name)
    publish(project)
    front.on("PUT .*/manifests/", refuse)

    promote(project.file, f"{front.host}/{name}")

    assert topstitch("inspect", f"{front.host}/{name}:stable", "--json").json["tested"] is False


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["127.0.0.1:9/app"], 1, "published untested"),
        (["127.0.0.1:9/app:v1", "--untested"], 2, "more than a repository"),
        (["production", "--untested"], 2, "not a destination"),
        (["out/app.tar.gz", "--untested"], 2, "not a destination"),
        (["oci:folder", "--untested"], 2, "cannot write to"),
        (["docker-daemon:ssh://gpu-2", "--untested"], 2, "Set DOCKER_HOST=ssh://gpu-2"),
        (["127.0.0.1:9/app", "--untested", "--without-base"], 2, "for writing a bundle"),
        (["127.0.0.1:9/app", "--untested", "--to", "v9"], 2, "does not name"),
    ],
)
def test_mistakes_are_refused(project, no_docker, arguments, code, said):
    write_recipe(project)
    publish(project)

    assert said in project.run("promote", *arguments, expect=code).stderr
