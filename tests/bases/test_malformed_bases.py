"""Bases and layouts whose JSON is not what the formats say."""

import json

import pytest

from tests.support.images import OCI, tar_of
from tests.support.project import topstitch

ENTRY = {"digest": "sha256:" + "0" * 64, "size": 1}


def _error(project, code=3):
    project.recipe()
    return project.run("publish", "--untested", expect=code).result["errors"][0]["message"]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"config": []}, "config is not an object"),
        ({"config": {"Env": [None]}}, "config.Env[0] is not text"),
        ({"config": {"Cmd": "serve"}}, "config.Cmd is not a list"),
        ({"config": {"Labels": {"a": 1}}}, "config.Labels.a is not text"),
        ({"rootfs": {"diff_ids": 7}}, "rootfs.diff_ids is not a list"),
        ({"history": "none"}, "history is not a list"),
    ],
)
def test_config_names_its_bad_field(project, fields, said):
    project.base.image([{"/conf": "slow"}], extra=fields)
    assert said in _error(project)


def test_null_fields_count_as_left_out(project):
    runtime = dict.fromkeys(("Env", "Cmd", "Entrypoint", "Labels", "User"))
    project.base.image([{"/conf": "slow"}], config=runtime, extra={"history": None})
    project.recipe()
    assert project.run("publish", "--untested").result["published"]


@pytest.mark.parametrize("is_layout_index", [False, True])
@pytest.mark.parametrize(
    ("document", "said"),
    [
        ({"manifests": 7}, "manifests is not a list"),
        ({"manifests": [None]}, "manifests[0] is not an object"),
        ({"manifests": [{**ENTRY, "platform": "linux"}]}, "platform is not an object"),
        ({"manifests": [{**ENTRY, "annotations": ["a"]}]}, "annotations is not an object"),
    ],
)
def test_index_names_its_bad_field(project, document, said, is_layout_index):
    if is_layout_index:
        project.write("base/index.json", json.dumps(document))
    else:
        project.base.tag(project.base.put(OCI["index"], document), "1.0")
    assert said in _error(project)


def test_layer_named_as_a_manifest_is_not_read(project):
    project.base.tag(project.base.put(OCI["manifest"], bytes((16 << 20) + 1)), "1.0")
    assert "past the limit of 16 MiB" in _error(project)


def test_archive_with_a_bad_list_of_layers(project):
    listing = json.dumps([{"Config": "c.json", "Layers": 7}])
    project.write("base.tar", tar_of({"manifest.json": listing, "c.json": "{}"}))
    project.recipe(base="docker-archive:../base.tar")
    assert "not a whole image archive" in topstitch("diff", project.file, expect=2).stderr


def test_index_json_of_another_kind_is_not_written_to(project):
    project.base.image([{"/conf": "slow"}])
    index = project.write("out/index.json", '{"pages": []}')
    assert "not an OCI layout's index" in _error(project, 2)
    assert index.read_text() == '{"pages": []}'
