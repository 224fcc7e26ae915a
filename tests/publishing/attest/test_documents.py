"""The attestations, found by oras and judged by the libraries of their formats."""

import hashlib
import json
import shutil
import subprocess

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from google.protobuf.json_format import ParseDict
from in_toto_attestation.predicates.provenance.v1.provenance_pb2 import Provenance
from in_toto_attestation.predicates.test_result.v0 import test_result_pb2
from in_toto_attestation.v1 import statement, statement_pb2

from tests.support.attestations import (
    ISSUE,
    commit_all,
    discovered,
    documents,
    git,
    write_patch,
    write_recipe,
)
from tests.support.images import DOCKER, python_layer
from tests.support.project import topstitch
from tests.support.registry import Registry, free_port, wait_for_port
from tests.support.tools import run, tool
from topstitch.publishing.attest.pedigree import write_pedigree
from topstitch.publishing.attest.release import CarriedPatch, HashedFile, Release

SECRET = "s3cr3t-value"
CYCLONEDX = JsonStrictValidator(SchemaVersion.V1_6)


def assert_valid(found, digest):
    assert CYCLONEDX.validate_str(json.dumps(found["pedigree"])) is None
    for kind in found.keys() - {"pedigree"}:
        parsed = ParseDict(found[kind], statement_pb2.Statement())
        statement.Statement.copy_from_pb(parsed).validate()
        assert f"sha256:{parsed.subject[0].digest['sha256']}" == digest
    ParseDict(found["provenance"]["predicate"], Provenance())
    if "tests" in found:
        ParseDict(found["tests"]["predicate"], test_result_pb2.TestResult())


def dependencies(found):
    listed = found["provenance"]["predicate"]["buildDefinition"]["resolvedDependencies"]
    return {entry["name"]: entry["digest"] for entry in listed}


def sha256(path):
    return {"sha256": hashlib.sha256(path.read_bytes()).hexdigest()}


def test_a_tested_image_gets_three_valid_documents_without_secrets(project, registry, docker, name):
    script = project.write(
        "patches/fix/reproduce.sh", "cat /etc/app.conf; grep fixed /etc/app.conf"
    )
    links = [ISSUE, f"https://me:{SECRET}@example.com/bug list?id=7&private_token={SECRET}"]
    write_patch(project, upstream=links, reproducer={"script": script.name, "fails_with": "broken"})
    smoke = {"name": "starts", "run": f"echo {SECRET} $TOKEN", "env": {"TOKEN": SECRET}}
    image = write_recipe(project, registry, name, [python_layer()], smoke=smoke)
    commit = commit_all(project.folder)
    git(
        project.folder,
        "remote",
        "add",
        "origin",
        f"https://ci:{SECRET}@example.com/team/images.git",
    )

    result = project.run("publish").result

    found = documents(image, result["digest"])
    assert set(found) == {"provenance", "tests", "pedigree"}
    assert_valid(found, result["digest"])
    base, _, base_digest = result["base"].partition("@sha256:")
    assert dependencies(found) == {
        base: {"sha256": base_digest},
        "app.yaml": sha256(project.file),
        "fix": sha256(script.with_name("patch.yaml")),
        "reproduce.sh": sha256(script),
        "source": {"gitCommit": commit},
    }
    assert found["provenance"]["predicate"]["buildDefinition"]["externalParameters"]["source"] == {
        "repository": "https://example.com/team/images.git",
        "commit": commit,
        "dirty": False,
        "path": "recipes/app.yaml",
    }
    assert found["tests"]["predicate"]["passedTests"] == [test["name"] for test in result["tests"]]
    pedigree = found["pedigree"]["metadata"]["component"]["pedigree"]
    assert pedigree["ancestors"][0]["hashes"][0]["content"] == base_digest
    assert pedigree["patches"][0]["resolves"] == [
        {
            "type": "defect",
            "name": "fix",
            "description": "Stop the crash",
            "references": [ISSUE, "https://example.com/bug%20list?id=7"],
        }
    ]
    config = run("crane", "config", f"{image}@{result['digest']}")
    assert SECRET not in json.dumps(found) + config + project.lock.read_text()


def test_an_untested_image_has_no_test_result_for_a_policy_to_accept(project, registry, name):
    project.base.image([{"/etc/app.conf": "broken"}], family=DOCKER)
    image = write_recipe(project, registry, name)

    digest = project.run("publish", "--untested").result["digest"]

    found = documents(image, digest)
    assert_valid(found, digest)
    assert set(found) == {"provenance", "untested", "pedigree"}
    assert found["untested"]["predicateType"] == "urn:topstitch:untested:v1"
    assert "source" not in dependencies(found)


def test_a_registry_with_the_referrers_api_gets_no_index_of_them(project, watched, name):
    watched.referrers = {}
    image = write_recipe(project, watched, name, tags=["v1"], layer_index=False)

    project.run("publish", "--untested")
    digest = project.run("publish", "--untested").result["digest"]

    assert watched.tags(f"{name}/app") == [f"sha256-{digest[7:]}.base", "v1"]
    assert set(documents(image, digest)) == {"provenance", "untested", "pedigree"}
    assert topstitch("inspect", f"{image}:v1", "--json").json["tested"] is False


def test_a_registry_with_another_implementation_gets_them_once(project, name):
    port = free_port()
    command = [tool("crane"), "registry", "serve", "--address", f"127.0.0.1:{port}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for_port(port, process)
            image = write_recipe(project, Registry(f"127.0.0.1:{port}", None), name)
            project.run("publish", "--untested")
            digest = project.run("publish", "--untested").result["digest"]
            assert set(documents(image, digest)) == {"provenance", "untested", "pedigree"}
        finally:
            process.kill()


def test_a_layout_holds_them_and_stays_one_image_to_other_tools(project, registry, name):
    write_recipe(project, base=f"oci:{project.base.path}:1.0", image=f"oci:{project.folder}/out")
    result = project.run("publish", "--untested").result
    out, digest = project.folder / "out", result["digest"]

    assert json.loads(run("skopeo", "inspect", f"oci:{out}"))["Digest"] == digest
    assert digest in run("crane", "push", out, f"{registry.host}/{name}/copy:1")
    assert run("umoci", "list", "--layout", out).split() == result["tags"]
    run("umoci", "gc", "--layout", out)

    found = documents(out / "attestations", digest)
    assert_valid(found, digest)
    assert str(project.folder) not in json.dumps(found)
    assert topstitch("inspect", f"oci:{out}", "--json").json["tested"] is False


def test_those_of_a_layout_can_follow_the_image_into_a_registry(project, registry, name):
    write_recipe(project)
    digest = project.run("publish", "--untested").result["digest"]
    out, copy = project.folder / "out", f"{registry.host}/{name}/copy"

    for source in (f"{out}@{digest}", f"{out}/attestations@{digest}"):
        run(
            "oras",
            "copy",
            "--recursive",
            "--from-oci-layout",
            "--to-plain-http",
            source,
            f"{copy}:1",
        )

    assert documents(copy, digest) == documents(out / "attestations", digest)


def test_a_checkout_in_another_folder_adds_none(project, registry, name, tmp_path):
    image = write_recipe(project, registry, name)
    digest = project.run("publish", "--untested").result["digest"]
    attached = discovered(image, digest)

    other = shutil.copytree(project.folder, tmp_path / "other")
    topstitch("publish", "--untested", other / "recipes/app.yaml")

    assert discovered(image, digest) == attached


def test_one_that_a_clean_up_deleted_is_attached_again(project, registry, name):
    image = write_recipe(project, registry, name)
    digest = project.run("publish", "--untested").result["digest"]
    run("crane", "delete", f"{image}@{discovered(image, digest)[0]['digest']}")
    damaged = topstitch("inspect", f"{image}@{digest}", "--json")
    assert damaged.json["patches"][0]["summary"] is None
    assert "is left out" in damaged.stderr

    project.run("publish", "--untested")

    assert topstitch("inspect", f"{image}@{digest}", "--json").json["patches"][0]["summary"]


@pytest.mark.parametrize("state", ["applied", "present"])
def test_the_pedigree_lists_wheels_and_only_the_patches_that_were_applied(state):
    digest, source = "sha256:" + "a" * 64, HashedFile.of("pr.patch", b"")
    wheel = HashedFile("Flash_Attn-2.8.3+cu12-cp312-cp312-linux_x86_64.whl", "b" * 64)
    patch = CarriedPatch("pr", state, "", (), (source,), is_backport=True)
    release = Release("x.example/a", digest, "b:1", digest, (), source, (patch,), (wheel,), True)

    document = write_pedigree(release).document

    assert CYCLONEDX.validate_str(json.dumps(document)) is None
    assert document["components"][0]["purl"].startswith("pkg:pypi/flash-attn@2.8.3%2Bcu12?")
    patches = document["metadata"]["component"]["pedigree"]["patches"]
    assert [each["type"] for each in patches] == (["backport"] if state == "applied" else [])
