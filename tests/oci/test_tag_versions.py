import pytest

from topstitch.oci.tag_versions import parse_tag
from topstitch.tracking.tags import later_tags


@pytest.mark.parametrize(
    ("tag", "version"),
    [
        ("v1.2.3.post1-cu129", "1.2.3.post1"),
        ("v1.2.3.post1.dev4", "1.2.3.post1.dev4"),
        ("0.27.0-dev3", "0.27.0.dev3"),
        ("v1.0.0rc1", "1.0.0rc1"),
        ("v0.26.0-b2", "0.26.0"),
        ("rocm6.4.1_vllm_0.11.0", "0.11.0"),
        ("rocm7.0.0_vllm_0.10.1", "0.10.1"),
        ("cuda-12.4-vllm-0.5.1", "0.5.1"),
        ("rocm-0.5.1", "0.5.1"),
        ("nightly-ubuntu22.04", None),
        ("server-b999", None),
    ],
)
def test_version_in_a_tag(tag, version):
    assert parse_tag(tag).full_version == version


@pytest.mark.parametrize(
    ("tag", "inside", "outside"),
    [
        ("v1.2.3.post1-cu129", ["==1.2.3.post1", "==1.2.3", "==1.2.*"], ["<1.2.3.post1", ">1.2.3"]),
        ("v1.2.3", ["<1.2.3.post1", ">1.2.3rc1"], ["==1.2.3.post1"]),
        ("v0.26.0.dev3", ["==0.26.0.dev3", ">=0.26"], [">=0.26.0.dev4", "<0.26"]),
        ("v0.26.0rc1", [">=0.26,<0.26.0rc2"], [">=0.25,<0.26"]),
        ("rocm6.4.1_vllm_0.11.0", ["==0.11.0"], [">=6"]),
    ],
)
def test_ranges(tag, inside, outside):
    assert [each for each in inside + outside if parse_tag(tag).is_in(each)] == inside


def test_later_tags_go_by_the_servers_version():
    newer, older = "rocm6.4.1_vllm_0.11.0", "rocm7.0.0_vllm_0.10.1"
    assert later_tags(older, [newer, older], "rocm.*") == [newer]
    assert later_tags(newer, [newer, older], "rocm.*") == []
    assert later_tags("rocm6.4.1_vllm_0.10.1", [newer, older]) == [newer]
    assert later_tags("rocm6.4.1_vllm_0.10.1", [newer, older], "rocm.*") == [older, newer]


def test_patch_for_a_post_release_applies(project):
    project.base.image([{"/conf": "slow"}], tag="v1.2.3.post1-cu129")
    patch = project.patch("fast", {"file": "/conf", "replace": "slow", "with": "fast"})
    entry = {"patch": patch, "versions": "==1.2.3.post1"}
    project.recipe(entry, base="oci:../base:v1.2.3.post1-cu129")
    assert project.run("check").states == {"fast": "applied"}
