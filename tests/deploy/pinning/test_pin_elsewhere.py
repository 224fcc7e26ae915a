"""Any other place that decides the image stops the run. Comments and prose do not."""

import pytest

from tests.support.deployments import publish
from tests.support.project import Project, topstitch

BASE = "vllm/vllm-openai"
CHART = {
    "charts/llm/Chart.yaml": "{apiVersion: v2, name: llm, version: 1.0.0}\n",
    "charts/llm/values.yaml": "image:\n  repository: vllm/vllm-openai\n  tag: v1\n",
    "charts/llm/templates/pod.yaml": "kind: Pod\nmetadata: {name: a}\n"
    'image: "{{ .Values.image.repository }}:{{ .Values.image.tag }}"\n',
}
ARGO = "kind: Application\nspec:\n  source:\n    repoURL: x\n    path: charts/%s\n    helm:\n"
PARAMETER = "      parameters:\n      - name: image.tag  HERE\n        value: v1\n"
FLUX = "kind: HelmRelease\nspec:\n  chart:\n    spec: {chart: ./charts/%s}\n  values:\n"
TERRAFORM = 'resource "helm_release" "a" {\n  chart = "../charts/%s"\n  set {\n'

# HERE marks the line that must be named.
IN_SCRIPTS = [
    ("run.sh", "docker run BASE:v1  HERE\n"),
    ("run.sh", "docker run REPO:old  HERE\n"),
    ("run.sh", "docker run REPO  HERE\n"),
    ("run.sh", "docker run BASE:${TAG}  HERE\n"),
    ("run.sh", "docker run BASE:${TAG:-v1}  HERE\n"),
    ("run.sh", "V=v1\nNAME=BASE  HERE\ndocker run $NAME:$V\n"),
    ("run.sh", "docker run mirror.example/BASE:v1  HERE\n"),
    ("run.sh", 'echo "IMAGE is" && docker run BASE:v1  HERE\n'),
    ("run.sh", 'echo "IMAGE=BASE:v1" > .env  HERE\n'),
    ("job.sh", "srun --container-image=docker.io#BASE:v1 serve  HERE\n"),
    ("job.sh", "srun --container-image=HOST#PATH:old serve  HERE\n"),
    ("job.sbatch", "#!/bin/sh\n#SBATCH --container-image=docker://me@HOST#PATH:old  HERE\n"),
    ("run.sh", "docker run -v /data/images:/images --name inspect BASE:v1  HERE\n"),
    ("run.sh", "docker run -v //c/models:/models BASE:v1  HERE\n"),
    ("run.sh", "docker run \\\n  BASE:v1 --served-model-name the  HERE\n"),
    ("run.sh", "case $1 in\n a) true\n ;; *) docker run BASE:v1 ;;  HERE\nesac\n"),
    ("jobs.py", 'JOBS = {"a":\n """docker run BASE:v1"""}  HERE\n'),
    ("main.tf", 'images = ["BASE:v1"]  HERE\n'),
    ("results.json", '{"image": "BASE:v1", "tokens_per_second": 3}  HERE\n'),
    ("baselines.yaml", "rows:\n- engine: REPO:old  HERE\n  tokens_per_second: 3\n"),
    ("engines.yaml", "a:\n  spec: BASE:v1  HERE\n  updated: 2026-08-16\n  decode_tps: 70\n"),
    ("engines.yaml", "a:\n  spec: BASE:v1  HERE\n  date: 2026-08-16\n  max_latency_ms: 70\n"),
    ("engines.yaml", "a:\n  spec: BASE:v1  HERE\n  last: {date: 2026-08-16, tps: 70}\n"),
    ("engines.yaml", "a: {date: 2026-08-16, tps: 70, spec: &spec 'BASE:v1'}  HERE\nb: *spec\n"),
    ("both.yaml", "ran: {on: 'BASE:v1', date: 2026-08-16, tps: 70}\nnext: BASE:v1  HERE\n"),
    ("main.tf", 'resource "a" "b" {\n  image = "BASE:v1"  HERE\n}\n'),
    ("app.py", 'add("--image", help="the image to run", default="BASE:v1")  HERE\n'),
    ("Makefile", "IMAGE ?= BASE:v1  HERE\n"),
    ("images.txt", "redis:7\nBASE:v1  HERE\n"),
    ("large.sh", "true\n" * 60_000 + "docker run BASE:v1  HERE\n"),
    (".github/workflows/deploy.yaml", "jobs:\n  a:\n    container: BASE:v1  HERE\n"),
    ("sky.yaml", "resources:\n  image_id: docker:BASE:v1  HERE\n"),
    ("b.yaml", "image: BASE:${TAG}  HERE\n"),
    ("Dockerfile", "ARG NAME=BASE  HERE\nARG V\nFROM ${NAME}:${V}\n"),
    ("crontab", "* * * * * docker run BASE:v1  HERE\n"),
    ("make.sh", '{\n  echo "image: BASE:v1"  HERE\n} > a.yaml\n'),
    ("up.sh", "LLM_IMAGE=example.test/other:1 docker compose up  HERE\n"),
    ("prod.env", "LLM_IMAGE=example.test/other:1  HERE\n"),
    ("ci.sh", "kubectl -n a set image deploy/llm llm=$NEW  HERE\n"),
]
HARMLESS = [
    ("run.sh", "# docker run BASE:v1\ntrue  # BASE:v1\n"),
    ("run.sh", 'echo "Measured with BASE:v1" >&2\n'),
    ("run.sh", "cat <<END\nUsage: run.sh IMAGE\n  run.sh BASE:v1\nEND\n"),
    ("run.sh", "docker run BASE:v2\nV=v3\ndocker run BASE:$V\ndocker run BASE:nightly-$SHA\n"),
    ("run.sh", "docker images BASE\ndocker rmi REPO:old\ndocker build -t REPO:dev .\n"),
    ("run.sh", "docker run BASE:v1  # topstitch: ignore\ndocker run PIN\n"),
    ("job.sh", "srun --container-image=HOST#PATH@DIGEST serve\n"),
    ("run.sh", '"$DOCKER" image inspect BASE:v1\nskopeo inspect docker://BASE:v1\n'),
    ("ci.sh", "topstitch init BASE:v1 && topstitch pin a.yaml . --as REPO\n"),
    ("app.py", 'def main():\n    """Start BASE:v1."""\n    fail("the fix needs BASE:v1", 2)\n'),
    ("app.ts", "/*\n BASE:v1\n*/\n// BASE:v1\n"),
    ("NOTES.txt", "Tested with BASE:v1\n"),
    ("bench.yaml", "status_note: stock BASE:v1\nwhy: it was measured on BASE:v1\n"),
    ("baselines.yml", "a:\n  decode_tps: 72.4\n  date: 2026-08-16\n  engine: BASE:v1\n"),
    ("runs.yaml", "- {image: 'REPO:old', measuredAt: '2026-08-16T10:00Z', p99LatencyMs: 9}\n"),
    ("run.json", '{"date": "20260816-101500", "throughput": 3.5, "env": {"image": "BASE:v1"}}'),
    ("renovate.json", '{"matchPackageNames": ["BASE"]}'),
    ("tests/launch.sh", 'assert_contains "$out" "image: BASE:v1"\n'),
    ("up.sh", 'export LLM_IMAGE="${LLM_IMAGE}"\ndocker compose up\n'),
    ("ci.sh", "kubectl set image deploy/proxy proxy=$NEW\n"),
]
OVERRIDES = [
    (
        "charts/llm/.argocd-source-llm.yaml",
        "helm:\n  parameters:\n  - name: image.tag  HERE\n    value: v1\n",
    ),
    ("apps/a.yaml", ARGO % "llm" + PARAMETER),
    ("apps/a.yaml", ARGO % "llm" + "      valuesObject:\n        image: {tag: v1}  HERE\n"),
    ("apps/a.yaml", ARGO % "llm" + "      values: |\n        image:\n          tag: v1  HERE\n"),
    ("flux/a.yaml", FLUX % "llm" + "    path: /health\n    image:\n      tag: v1  HERE\n"),
    ("set.sh", "yq -i '.image.tag = \"v2\"' charts/llm/values.yaml  HERE\n"),
    ("main.tf", TERRAFORM % "llm" + '    name = "image.tag"  HERE\n  }\n}\n'),
    ("up.sh", "helm upgrade --install a ./charts/llm \\\n  --set a=b,image.tag=$TAG  HERE\n"),
    (
        "helmfile.yaml",
        "releases:\n- name: a\n  chart: charts/llm\n  values:\n  - image:\n      tag: v1  HERE\n"
        "- name: b\n  chart: bitnami/redis\n  values:\n  - image:\n      tag: v7\n",
    ),
]
FOR_OTHER_CHARTS = {
    "apps/redis.yaml": ARGO % "redis" + PARAMETER,
    "apps/by-hand.yaml": ARGO % "llm" + PARAMETER.replace("v1", "NEWTAG@DIGEST"),
    "flux/redis.yaml": FLUX % "redis" + "    image:\n      tag: v7\n",
    "flux/sidecar.yaml": FLUX % "llm" + "    proxy:\n      image: {tag: v7}\n",
    "main.tf": TERRAFORM % "redis" + '    name = "image.tag"\n  }\n}\n',
    "up.sh": "# --set image.tag=v1\nhelm install cache bitnami/redis -n llm --set image.tag=7\n",
    "envs/redis.yaml": "image: {repository: redis, tag: v7}\n",
    "charts/redis/Chart.yaml": "{apiVersion: v2, name: redis, version: 1.0.0}\n",
    "get.sh": "TAG=$(yq .image.tag charts/llm/values.yaml)\n",
    "charts/llm/tests/pod_test.yaml": "tests:\n- set:\n    image.tag: v7\n",
    "charts/llm/templates/_a.tpl": '{{- define "a" }}\n'
    'chart: {{ required "set image.tag" . }}{{ end }}',
    "charts/redis/values.yaml": "image:\n  tag: v7\n",
}
PLAIN = {
    "a.yaml": "kind: Deployment\nmetadata: {name: llm}\nimage: ${LLM_IMAGE:-BASE:v1}\n",
}


@pytest.fixture(scope="module")
def published(tmp_path_factory, registry):
    project = Project(tmp_path_factory.mktemp("elsewhere"))
    return project.file, publish(project, registry, "elsewhere")


def pinned(published, folder, files, expect, *flags):
    recipe, release = published
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(release.fill(text.replace("BASE", BASE).replace("  HERE", "")))
    before = {name: (folder / name).read_text() for name in files}
    done = topstitch("pin", recipe, folder, "--replace-base", "--json", *flags, expect=expect)
    changed = [name for name in files if (folder / name).read_text() != before[name]]
    return done.json["errors"], changed


def brief(value):
    return value[-60:]


@pytest.mark.parametrize(("name", "text"), IN_SCRIPTS + OVERRIDES, ids=brief)
def test_a_place_that_is_not_pinned_is_named_and_stops_all(published, tmp_path, name, text):
    files = CHART if (name, text) in OVERRIDES else PLAIN

    errors, changed = pinned(published, tmp_path, {**files, name: text}, expect=1)

    line = text.partition("HERE")[0].count("\n") + 1
    assert [(each["file"], each["line"]) for each in errors] == [(str(tmp_path / name), line)]
    assert changed == []


@pytest.mark.parametrize(("name", "text"), HARMLESS, ids=brief)
def test_what_decides_nothing_stays_and_stops_nothing(published, tmp_path, name, text):
    assert pinned(published, tmp_path, {**PLAIN, name: text}, expect=0) == ([], ["a.yaml"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("service.yaml", "extends: gpu\nimage: BASE:v1\n"),
        ("task.json", '{"containerDefinitions": [{"image": "BASE:v1"}]}'),
        ("play.yaml", "- tasks:\n  - shell: docker run BASE:v1\n"),
    ],
)
def test_what_only_looks_like_a_recipe_or_data_is_pinned(published, tmp_path, name, text):
    assert pinned(published, tmp_path, {name: text}, expect=0) == ([], [name])


def test_overrides_for_other_charts_and_values_stop_nothing(published, tmp_path):
    files = {**CHART, **FOR_OTHER_CHARTS}

    assert pinned(published, tmp_path, files, expect=0) == ([], ["charts/llm/values.yaml"])


def test_a_parameter_beside_the_values_of_a_remote_chart_is_named(published, tmp_path):
    values = "      valuesObject:\n        image:\n          repository: BASE\n          tag: v1\n"
    text = (ARGO % "llm").replace("path:", "chart:") + values

    assert pinned(published, tmp_path, {"a.yaml": text}, 0, "--unverified") == ([], ["a.yaml"])
    errors, _ = pinned(published, tmp_path, {"a.yaml": text + PARAMETER}, 1, "--unverified")
    assert [each["line"] for each in errors] == [12]


@pytest.mark.parametrize(
    "text",
    ["kustomize:\n  images:\n  - llm=a.test/b:1\n", "\n\nrun: kustomize edit set image llm=$NEW"],
)
def test_an_override_of_a_kustomize_entry_is_named(published, tmp_path, text):
    files = {
        "k8s/pod.yaml": "{apiVersion: v1, kind: Pod, metadata: {name: a}, "
        "spec: {containers: [{name: a, image: llm}]}}\n",
        "k8s/kustomization.yaml": "resources: [pod.yaml]\nimages: [{name: llm, newName: 'REPO'}]\n",
        "k8s/.argocd-source.yaml": text,
    }

    errors, _ = pinned(published, tmp_path, files, expect=1)

    assert [(each["line"], "Kustomize entry" in each["message"]) for each in errors] == [(3, True)]


def test_a_script_saved_as_utf_16_is_read(published, tmp_path):
    (tmp_path / "run.ps1").write_text(f"docker run {BASE}:v1\r\n", "utf-16")

    errors, _ = pinned(published, tmp_path, PLAIN, expect=1)

    assert [each["file"] for each in errors] == [str(tmp_path / "run.ps1")]


def test_many_references_and_warnings_are_folded(published, tmp_path):
    recipe, _ = published
    for number in range(30):
        (tmp_path / f"{number}.yaml").write_text(f"- image: {BASE}:v1\n- image: {BASE}:v2\n")

    done = topstitch("pin", recipe, tmp_path, "--replace-base")

    assert (done.stdout.count("\n"), done.stderr.count("warning")) == (1, 1)
    assert "and 29 more: pinned" in done.stdout
