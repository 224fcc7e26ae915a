"""Each format, with the exact bytes that pinning must leave."""

import re

import pytest

from tests.support.deployments import publish
from tests.support.project import Project, topstitch

OLD = "sha256:" + "1" * 64

# In each text, <a|b> is `a` before pinning and `b` after it.
REWRITTEN = {
    "compose.yaml": """\
# Was REPO:old.
x-image: &image <REPO|PIN>
x-common: &common
  image: '<REPO:old|PIN>'   # not REPO:older
services:
  a: {image: *image, container_name: vllm}
  b:
    <<: *common
    volumes: ["${HOME}/vllm:/root/.cache"]
  c:
    image: ${VLLM_IMAGE:-<REPO:old|PIN>}
  d:
    image: "${A:-${B-<REPO@OLD|PIN>}}"
  e:
    image:\t${REGISTRY:-HOST}/PATH:<old|NEWTAG@DIGEST>
  f:
    image: >-  # REPO:old
      <REPO:old@OLD|PIN>
  g: {image: REPO-dev:old}
  h: {image: REPO/tools:old}
  i: {image: mirror.example/REPO:old}
  j: {image: xREPO:old}
  k:
    image: REPO:canary  # topstitch: ignore
  l:
    image: ${IMAGE:?set it to REPO:old}
    ports: !override []
""",
    "k8s.yml": """\
kind: Deployment
metadata: {annotations: {note: "café ☃ 😀", url: "https://REPO:old"}}
spec:
  initContainers: [{name: vllm, image: <REPO:old|PIN>}]
  containers:
  - image: !!str <REPO:old|PIN>
    args: [--worker-image=<REPO:old|PIN>]
---
---
kind: List
items:
- kind: RayCluster
  spec: {head: {workerImage: <REPO|PIN>}}
- kind: ConfigMap
  data:
    start: |
      # REPO:old
      docker run <REPO:old|PIN>  # REPO:old
---
kind: ImageRepository
spec: {image: REPO}
""",
    "pod.json": '{\n\t"spec": {"containers": [{"image":"<REPO:old|PIN>"}]}\n}',
    "values.json": '{"image": {"repository": "REPO"<|, "tag": "NEWTAG@DIGEST">}}',
    "kustomization.yaml": """\
images:
- name: REPO  # ours<|
  newTag: NEWTAG
  digest: DIGEST>
- name: placeholder
  newName: REPO
  digest: <OLD|DIGEST>
  newTag: "<1.0|NEWTAG>"
- {name: REPO:old, newTag: <old|NEWTAG, digest: DIGEST>}
- name: REPO
  newName: other.example/vllm
""",
    "values.yaml": """\
image:
  registry: HOST
  repository: PATH
  tag: <1.10|NEWTAG>
  digest: "<|DIGEST>"
worker:
  image:
    repository: REPO
    tag:<| NEWTAG@DIGEST>  # the chart's by default
  sidecar: {repository: REPO-dev, tag: old}
modelSpec:
- name: llama
  repository: "REPO"
  tag: '<old|NEWTAG@DIGEST>'
flat: {image: REPO, imageTag: <old|NEWTAG@DIGEST>}
operator: {repository: HOST, image: PATH, version: <old|NEWTAG@DIGEST>}
cache: {path: "${HOME}/vllm"}
""",
    "umbrella.yaml": """\
base: {enabled: true}
global: {image: {registry: HOST}}
image: {repository: PATH, tag: <old|NEWTAG@DIGEST>}
whole: {repository: REPO, tag: <old|NEWTAG@DIGEST>}
other: {registry: other.example, repository: PATH, tag: old}
hubImage: {hub: HOST, name: PATH, tag: <old|NEWTAG@DIGEST>}
partImage: {repository: HOST, name: PATH, tag: <old|NEWTAG@DIGEST>}
splitImage: {repository: HOST/formats, name: vllm, tag: <old|NEWTAG@DIGEST>}
labelledImage: {repository: REPO, name: server, tag: <old|NEWTAG@DIGEST>}
""",
    "template.yaml": """\
{{- /* REPO:old */ -}}
{{- if .Values.enabled }}
name: {{ include "name" . }}
a: {image: "{{ .Values.image.repository }}:{{ .Values.image.tag }}"}
b:
  image: {{ .Values.image | default "<REPO:old|PIN>" }}
  {{- else }}
  image: <REPO:old|PIN>
  {{- end }}
""",
    "branches.yaml.j2": """\
{% if list %}
- image: <REPO|PIN>  # REPO:old
{% else %}
image: <REPO:old|PIN>
{% endif %}
""",
    "Dockerfile.gpu": """\
# FROM REPO:old
ARG BASE=<REPO:old|PIN>
from --platform=$BUILDPLATFORM \\
  # REPO:old
  <REPO|PIN> as vllm
FROM vllm
COPY --from=<REPO:old|PIN> /a /a
ONBUILD COPY --from=<REPO:old|PIN> /a /a
LABEL note=REPO:old
RUN python3 <<END
from REPO:old
END
""",
    "vllm.container": "[Unit]\nDescription=REPO:old\n[Container]\n;Image=REPO\nImage=<REPO|PIN>\n",
    "vllm@.service": """\
[Service]
# REPO:old
Environment="IMAGE=<REPO:old|PIN>" A=b
ExecStartPre=-/usr/bin/docker pull <REPO|PIN>
ExecStart=/usr/bin/docker run --name vllm-%i \\
  <REPO:old|PIN> --port 8000
""",
    ".env": "IMAGE=<REPO|PIN>\n#A=REPO:old\nexport B = '<REPO:old|PIN>' # REPO:old\nC=$HOME/vllm\n",
    "start.sh": "# REPO:old\ndocker run -t <REPO:old|PIN> # it's REPO:old\n",
}

SAVED = {
    "clean": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "unended": lambda text: text.rstrip("\n").encode(),
    "latin-1": lambda text: text.replace("# ", "# é ").encode("latin-1", "ignore"),
}

REFUSED = [
    ("a.yaml", "image: REPO:${TAG}", "variable or template"),
    ("a.yaml", "image: REPO:${TAG:-old}", "variable or template"),
    ("a.yaml", "image: ${IMAGE:-REPO}:old", "variable or template"),
    ("a.yaml", "image: ${REGISTRY}/PATH:old", "part of its name"),
    ("a.yaml", "image: REPO:{{ .Values.tag }}", "variable or template"),
    ("a.yaml", "image: REPO@sha256:abc", "not a digest"),
    ("a.yaml", 'image: "REPO\\x3aold"', "escapes"),
    ("a.yaml", "services: {a: {build: ., image: 'REPO:old'}}", "what `build` makes"),
    ("a.yaml", "image: {repository: 'REPO', tag: '{{ .Chart.AppVersion }}'}", "supplies `tag`"),
    ("a.yaml", "{version: &v old, image: {repository: 'REPO', tag: *v}}", "alias shares"),
    ("a.yaml", "[{repository: a/b, tag: &v old}, {repository: 'REPO', tag: *v}]", "alias shares"),
    ("a.yaml", "images: [{name: 'REPO', tagSuffix: -x}]", "tagSuffix"),
    ("a.yaml", "uses: docker://REPO:old", "docker://"),
    ("values.yaml", "parameters: [{name: image.repository, value: 'REPO'}]", "tag may be set"),
    ("a.container", "Image=REPO:%i", "variable or template"),
    ("Dockerfile", "ARG IMAGE=REPO\nFROM $IMAGE:old", "tag is added elsewhere"),
    (".env", "VLLM_IMAGE=REPO\nVLLM_TAG=old", "tag is added elsewhere"),
    (".env", "VLLM_IMAGE=REPO\nIMAGE_TAG=old", "tag is added elsewhere"),
    ("a.yaml", "vllm_image: REPO\nvllm_tag: old", "`vllm_tag` may add its tag"),
    ("a.yaml", "image: REPO\nimage_tag: old", "`image_tag` may add its tag"),
    ("a.yaml", "image: REPO:v1-<sha>", "variable or template"),
    ("a.yaml", "image: REPO:v1-$(git rev-parse HEAD)", "variable or template"),
    ("a.yaml", "image: REPO:v{% if a %}1{% endif %}", "variable or template"),
    ("a.yaml", "image: <registry>/PATH:old", "part of its name"),
    ("a.yaml", 'image: {{ .repo | default "REPO" }}:{{ .tag }}', "variable or template"),
    ("compose.yaml", "build: {tags: ['REPO:dev']}", "what `build` makes"),
    ("a.yaml", "run: docker buildx build --pull -t REPO:dev .", "writes to this name"),
    ("a.service", "ExecStart=/usr/bin/docker tag local REPO:dev", "writes to this name"),
    ("a.service", "ExecStart=podman push --quiet REPO:dev", "writes to this name"),
]


@pytest.fixture(scope="module")
def published(tmp_path_factory, registry):
    project = Project(tmp_path_factory.mktemp("formats"))
    return project.file, publish(project, registry, "formats")


def side(text, index):
    chosen = re.sub(r"<([^<|>\n]*)\|([^<|>]*)>", lambda match: match[index], text)
    return chosen.replace("OLD", OLD)


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("file_name", REWRITTEN)
def test_only_the_reference_changes_and_only_once(published, tmp_path, file_name, saved):
    recipe, release = published
    before, after = (SAVED[saved](release.fill(side(REWRITTEN[file_name], n))) for n in (1, 2))
    file = tmp_path / file_name
    file.write_bytes(before)

    topstitch("pin", recipe, file, "--unverified")

    assert file.read_bytes() == after
    assert not topstitch("pin", recipe, file, "--json").json["written"]
    assert file.read_bytes() == after


@pytest.mark.parametrize(
    ("file_name", "line"),
    [("Dockerfile", "FROM %s"), ("a.container", "Image=%s"), ("a.yaml", "- image: %s")],
)
def test_a_lone_carriage_return_ends_a_line(published, tmp_path, file_name, line):
    recipe, release = published
    text = f"# A comment\r{line}\r# topstitch: ignore\r{line % 'REPO:kept'}\r"
    file = tmp_path / file_name
    file.write_bytes(release.fill(text % "REPO:old").encode())

    assert topstitch("pin", recipe, file, "--json").result["line"] == 2
    assert file.read_bytes() == release.fill(text % "PIN").encode()


def test_values_inside_a_block_of_text_are_reported(published, tmp_path):
    recipe, release = published
    file = tmp_path / "application.yaml"
    file.write_text(release.fill("values: |\n  image:\n    repository: REPO\n    tag: old\n"))

    assert "application.yaml:3: cannot pin" in topstitch("pin", recipe, file, expect=1).stderr


@pytest.mark.parametrize(("file_name", "text", "reason"), REFUSED)
def test_an_unsafe_reference_is_reported_and_stops_every_write(
    published, tmp_path, file_name, text, reason
):
    recipe, release = published
    good = tmp_path / "0.yaml"
    good.write_text(release.fill("image: REPO:old"))
    (tmp_path / file_name).write_text(release.fill(f"\n{text}\n"))

    (error,) = topstitch("pin", recipe, tmp_path, "--json", expect=1).json["errors"]

    assert reason in error["message"]
    assert (error["file"], error["line"]) == (str(tmp_path / file_name), 2)
    assert good.read_text() == release.fill("image: REPO:old")
