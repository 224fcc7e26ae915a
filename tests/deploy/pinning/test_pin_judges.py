"""The programs that deploy the pinned files must see the pinned image."""

import pytest
import yaml

from tests.support.deployments import publish
from tests.support.tools import run


@pytest.fixture
def release(project, registry, name):
    # A tag that YAML would read as the number 1.1.
    return publish(project, registry, name, tag="1.10")


def test_docker_compose_config(project, release):
    compose = """\
x-vllm: &vllm
  image: REPO:old  # shared
services:
  a: {<<: *vllm}
  b: {image: "${UNSET_IMAGE:-REPO:old}"}
  c: {image: "${FROM_ENV}"}
  d: {image: "vllm/vllm-openai:v1"}
"""
    file = project.write("deploy/compose.yaml", release.fill(compose).replace("\n", "\r\n"))
    project.write("deploy/.env", release.fill("FROM_ENV='REPO:old'\r\n"))

    project.run("pin", file.parent, "--replace-base")

    services = yaml.safe_load(run("docker-compose", "-f", file, "config"))["services"]
    assert [service["image"] for service in services.values()] == [str(release)] * 4


@pytest.mark.parametrize(
    ("in_resource", "entry"),
    [
        ("REPO:old", "- name: REPO\n"),
        ("placeholder", "- name: placeholder\n  newName: REPO\n  newTag: old\n"),
        ("vllm/vllm-openai:v0", "- {name: vllm/vllm-openai, newTag: v1}\n"),
    ],
)
def test_kustomize_build(project, release, in_resource, entry):
    spec = {"containers": [{"name": "a", "image": release.fill(in_resource)}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec}
    project.write("k8s/pod.yaml", pod)
    text = release.fill(f"resources: [pod.yaml]\nimages:\n{entry}")
    file = project.write("k8s/kustomization.yaml", text)

    project.run("pin", file, "--replace-base")

    built = yaml.safe_load(run("kustomize", "build", file.parent))
    assert built["spec"]["containers"][0]["image"] == str(release)


@pytest.mark.parametrize(
    ("values", "template"),
    [
        ('repository: REPO\n  tag: ""', '{{ .repository }}:{{ .tag | default "app" }}'),
        ("repository: REPO", '{{ .repository }}:{{ .tag | default "app" }}'),
        ("repository: vllm/vllm-openai\n  tag: v1", "{{ .repository }}:{{ .tag }}"),
        (
            "registry: docker.io\n  repository: vllm/vllm-openai\n  tag: v1\n  digest:",
            "{{ .registry }}/{{ .repository }}:{{ .tag }}@{{ .digest }}",
        ),
    ],
)
def test_helm_template(project, release, values, template):
    project.write("chart/Chart.yaml", {"apiVersion": "v2", "name": "vllm", "version": "1.0.0"})
    project.write("chart/values.yaml", release.fill(f"image:\n  {values}\n"))
    pod = f'kind: Pod\n{{{{- with .Values.image }}}}\nimage: "{template}" # vllm\n{{{{- end }}}}\n'
    file = project.write("chart/templates/pod.yaml", pod)

    project.run("pin", project.folder / "chart", "--replace-base")

    rendered = yaml.safe_load(run("helm", "template", project.folder / "chart"))
    assert rendered["image"] == str(release)
    assert file.read_text() == pod
