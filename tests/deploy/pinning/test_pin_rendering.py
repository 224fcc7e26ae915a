"""A pin must take effect. Real Helm, Kustomize and Compose say what would run."""

from pathlib import Path

import pytest
import yaml

from tests.support.deployments import publish
from tests.support.tools import run
from tests.support.watched_registry import watching

POD = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\n{labels}spec:\n  containers:\n"
CONTAINER = '  - name: a\n    image: "{image}"\n'
SPLIT = "{{ .Values.image.repository }}:{{ .Values.image.tag }}"
OR_APP_VERSION = (
    "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
)
BASE = "image:\n  repository: vllm/vllm-openai\n  tag: v1\n"


@pytest.fixture
def release(project, registry, name):
    return publish(project, registry, name, tag="1.2.0")


def chart(project, values, image=SPLIT, before="", labels=""):
    about = {"apiVersion": "v2", "name": "app", "version": "1.0.0", "appVersion": "v1"}
    project.write("chart/Chart.yaml", about)
    project.write("chart/values.yaml", values)
    pod = before + POD.format(labels=labels) + CONTAINER.format(image=image)
    project.write("chart/templates/pod.yaml", pod)
    return project.folder / "chart"


def helm_image(folder, *options):
    pod = yaml.safe_load(run("helm", "template", "--skip-schema-validation", folder, *options))
    return pod["spec"]["containers"][0]["image"]


def compose_image(folder):
    config = yaml.safe_load(run("docker-compose", "config", cwd=folder))
    return config["services"]["a"]["image"]


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "habit",
    [
        {"before": '{{- if semverCompare ">=0.1" .Values.image.tag }}\n{{- end }}\n'},
        {"labels": "  labels:\n    version: {{ .Values.image.tag | quote }}\n"},
        {"image": "{{ .Values.image.repository }}:{{ .Values.image.tag }}-gpu"},
        {"image": "{{ .Values.image.repository }}:{{ .Values.image.tag | trunc 63 }}"},
    ],
    ids=["semverCompare", "label", "suffix", "truncated"],
)
def test_a_chart_that_cannot_hold_a_digest_is_refused_and_unchanged(project, release, habit):
    folder = chart(project, release.fill("image:\n  repository: REPO\n  tag: 1.0.0\n"), **habit)
    before = contents(folder)

    (error,) = project.run("pin", folder, expect=1).json["errors"]

    assert "post-renderer" in error["remedy"]
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("values", "image"),
    [
        (BASE + '  digest: ""\n', SPLIT),
        (BASE + '  digest: ""\n', SPLIT + "{{ with .Values.image.digest }}@{{ . }}{{ end }}"),
        (BASE, SPLIT),
        (BASE.replace("v1", '""'), OR_APP_VERSION),
        (
            'image: {registry: docker.io, name: "vllm/vllm-openai:v1"}\n',
            "{{ .Values.image.registry }}/{{ .Values.image.name }}",
        ),
        (
            "image: {registry: docker.io, name: vllm/vllm-openai, tag: v1}\n",
            "{{ .Values.image.registry }}/{{ .Values.image.name }}:{{ .Values.image.tag }}",
        ),
    ],
    ids=["unread digest", "read digest", "no digest", "appVersion", "registry", "registry, tag"],
)
def test_the_way_that_takes_effect_is_used(project, release, values, image):
    folder = chart(project, values, image)

    done = project.run("pin", folder, "--replace-base")

    assert helm_image(folder) == str(release)
    assert [(each["verified"], each["by"]) for each in done.json["files"]] == [
        (True, "helm template")
    ]
    assert "warning" not in done.stderr
    project.run("pin", folder, "--check")


def test_check_fails_on_a_digest_that_no_template_reads(project, release):
    values = release.fill("image:\n  repository: REPO\n  tag: NEWTAG\n  digest: DIGEST\n")
    folder = chart(project, values)

    project.run("pin", folder, "--check", expect=1)
    project.run("pin", folder)

    assert helm_image(folder) == str(release)


def test_further_values_files_are_rendered_and_pinned(project, release):
    folder = chart(project, release.fill("image:\n  repository: REPO\n  tag: old\n"))
    production = project.write("production.yaml", "image:\n  tag: older\n")

    project.run("pin", folder, "--values", production)

    assert helm_image(folder, "--values", production) == str(release)


def test_rendering_fetches_no_schema(project, release, registry):
    folder = chart(project, BASE)
    with watching(registry) as server:
        project.write("chart/values.schema.json", f'{{"$ref": "http://{server.host}/s.json"}}')
        done = project.run("pin", folder, "--replace-base")
        assert (done.json["files"][0]["verified"], server.requests) == (True, [])


def test_a_remote_kustomize_base_is_not_fetched(project, release, registry):
    with watching(registry) as server:
        text = f"resources: [http://{server.host}/pod.yaml]\nimages: [{{name: REPO}}]\n"
        file = project.write("k8s/kustomization.yaml", release.fill(text))
        done = project.run("pin", file)
        assert (done.json["files"][0]["verified"], server.requests) == (False, [])
    assert "not a local file" in done.stderr


def test_a_missing_tool_and_a_chart_that_never_rendered_are_told(project, release, monkeypatch):
    folder = chart(project, BASE, before='{{ required "set a model" .Values.model }}\n')

    stopped = project.run("pin", folder, "--replace-base", expect=1)
    assert "nothing shows that the pin takes effect" in stopped.stderr
    assert (folder / "values.yaml").read_text() == BASE
    (broken,) = project.run("pin", folder, "--replace-base", "--unverified").json["files"]
    monkeypatch.setenv("PATH", str(project.folder))
    done = project.run("pin", folder, "--check")

    assert (broken["verified"], "set a model" in broken["reason"]) == (False, True)
    assert "not verified: Helm is not installed" in done.stderr


def test_a_chart_is_not_changed_without_helm(project, release, monkeypatch):
    folder = chart(project, BASE, image="{{ .Values.image.repository }}:v1")
    monkeypatch.setenv("PATH", str(project.folder))

    done = project.run("pin", folder, "--replace-base", expect=1)

    assert "Helm is not installed" in done.json["errors"][0]["message"]
    assert (folder / "values.yaml").read_text() == BASE


def test_the_first_digest_for_a_chart_that_is_not_here_needs_consent(project, release):
    file = project.write("values.yaml", BASE)

    stopped = project.run("pin", file, "--replace-base", expect=1)
    assert ("--chart" in stopped.json["errors"][0]["remedy"], file.read_text()) == (True, BASE)
    project.run("pin", file, "--replace-base", "--unverified")
    pinned = file.read_text()
    file.write_text(pinned.replace(release.digest, "sha256:" + "1" * 64))
    project.run("pin", file)

    assert file.read_text() == pinned


def test_a_resource_that_a_remote_component_may_change_needs_consent(project, release):
    pod = project.write("k8s/pod.yaml", release.fill("kind: Pod\nimage: REPO:old\n"))
    text = "resources: [pod.yaml]\ncomponents: ['http://127.0.0.1:9/a']\n"
    project.write("k8s/kustomization.yaml", text)

    assert "nothing shows" in project.run("pin", pod.parent, expect=1).stderr


@pytest.mark.parametrize(
    ("image", "beside", "shell", "code"),
    [
        ("REPO:old", {}, "", 0),
        ("${IMG:-REPO:old}", {".env": "PORT=1\n"}, "", 0),
        ("${IMG}", {".env": "IMG=REPO:old\n"}, "", 0),
        ("REPO:old", {"compose.override.yaml": "services: {a: {ports: ['1:1']}}"}, "", 0),
        ("REPO:old", {"compose.override.yaml": "services: {a: {image: other:1}}"}, "", 1),
        ("REPO:old", {"compose.override.yaml": "services: {a: {build: .}}"}, "", 1),
        ("${IMG:-REPO:old}", {}, "other:1", 1),
        ("${IMG}", {".env": "IMG=REPO:old\n"}, "other:1", 1),
    ],
)
def test_without_compose_a_pin_that_may_be_overridden_stops(
    project, release, monkeypatch, image, beside, shell, code
):
    files = {"compose.yaml": f"services: {{a: {{image: '{image}'}}}}\n", **beside}
    for name, text in files.items():
        project.write(f"d/{name}", release.fill(text))
    monkeypatch.setenv("PATH", str(project.folder))
    if shell:
        monkeypatch.setenv("IMG", shell)

    done = project.run("pin", project.folder / "d", expect=code)

    assert ("sets the image of service a" in done.stderr) == bool(code)


def test_an_overlay_that_undoes_the_pin_is_refused(project, release):
    pod = POD.format(labels="") + CONTAINER.format(image=release.fill("REPO:old"))
    project.write("k8s/pod.yaml", pod)
    text = "resources: [pod.yaml]\nimages: [{name: REPO, newTag: other}]\n"
    project.write("k8s/kustomization.yaml", release.fill(text))

    project.run("pin", project.folder / "k8s/pod.yaml", expect=1)
    done = project.run("pin", project.folder / "k8s")

    assert str(release) in run("kustomize", "build", project.folder / "k8s")
    assert {each["by"] for each in done.json["files"]} == {"kustomize build"}


@pytest.mark.parametrize(
    "beside",
    [
        {".env": "IMG=vllm/vllm-openai:v1\n"},
        {"compose.override.yaml": "services: {a: {image: 'vllm/vllm-openai:v1'}}\n"},
    ],
)
def test_what_compose_picks_up_is_pinned_too(project, release, beside):
    file = project.write("d/compose.yaml", release.fill("services: {a: {image: '${IMG:-PIN}'}}\n"))
    for name, text in beside.items():
        project.write(f"d/{name}", text)

    project.run("pin", file, "--check", expect=1)
    project.run("pin", file, expect=1)
    done = project.run("pin", file, "--replace-base")

    assert compose_image(file.parent) == str(release)
    assert {each["by"] for each in done.json["files"]} == {"docker compose config"}


def test_a_variable_of_the_shell_that_wins_is_refused(project, release, monkeypatch):
    text = release.fill("services: {a: {image: '${IMG:-REPO:old}'}}\n")
    file = project.write("d/compose.yaml", text)
    monkeypatch.setenv("IMG", "example.com/other:1")

    assert "would run example.com/other:1" in project.run("pin", file, expect=1).stderr
    assert file.read_text() == text


def test_one_odd_reference_in_a_folder_is_a_warning_and_can_be_excluded(project, release):
    project.write("d/a.yaml", "image: vllm/vllm-openai:v1\n")
    odd = project.write("d/nightly/b.yaml", "image: vllm/vllm-openai:nightly-${SHA}\n")

    warned = project.run("pin", project.folder / "d", "--replace-base")
    quiet = project.run("pin", project.folder / "d", "--replace-base", "--exclude", "nightly")

    assert (f"warning: {odd}:1" in warned.stderr, warned.result["after"]) == (True, str(release))
    assert "warning" not in quiet.stderr


def test_a_terraform_template_is_pinned_and_said_to_be_unverified(project, release):
    text = 'model: "${model}"\n%{ if gpu }\ngpu: 1\n%{ endif }\nimage: "IMAGE"\n'
    file = project.write("tf/values.tpl", text.replace("IMAGE", "vllm/vllm-openai:v1"))

    done = project.run("pin", file.parent, "--replace-base")

    assert file.read_text() == text.replace("IMAGE", str(release))
    assert "it is a template" in done.json["files"][0]["reason"]


def test_check_fails_when_any_file_goes_back_to_the_base(project, release):
    for name in "ab":
        file = project.write(f"d/{name}.yaml", f"image: {release}\n")
    project.run("pin", file.parent, "--check", "--offline")

    file.write_text("image: vllm/vllm-openai:v1\n")

    done = project.run("pin", file.parent, "--check", "--offline", expect=1)
    assert done.json["unpatched"] == [{"file": str(file), "line": 1}]


def test_check_fails_on_a_script_with_the_base_and_warns_of_latest(project, release):
    project.write("d/a.yaml", f"image: {release}\n")
    latest = project.write("d/b.yaml", "image: vllm/vllm-openai\n")
    assert f"warning: {latest}:1" in project.run("pin", latest.parent, "--check").stderr

    script = project.write("d/run.sh", "docker run vllm/vllm-openai:v1\n")

    done = project.run("pin", script.parent, "--check", expect=1)
    assert done.json["unpatched"] == [{"file": str(script), "line": 1}]


@pytest.mark.parametrize("entry", ["newName: rocm/vllm, newTag: rocm7", "newTag: v2"])
def test_an_overlay_on_another_image_is_not_moved_with_its_base(project, release, entry):
    pod = POD.format(labels="") + CONTAINER.format(image="vllm/vllm-openai:v1")
    project.write("k8s/base/pod.yaml", pod)
    project.write("k8s/base/kustomization.yaml", "resources: [pod.yaml]\n")
    text = f"resources: [../base]\nimages: [{{name: vllm/vllm-openai, {entry}}}]\n"
    project.write("k8s/other/kustomization.yaml", text)
    before = contents(project.folder / "k8s")

    done = project.run("pin", project.folder / "k8s", "--replace-base", expect=1)

    assert "which is to stay" in done.stderr
    assert contents(project.folder / "k8s") == before


def test_values_for_another_version_get_the_remedy_that_works(project, release):
    folder = chart(project, BASE)
    following = project.write("chart/values-next.yaml", "image:\n  tag: v2\n")

    (error,) = project.run("pin", folder, "--replace-base", expect=1).json["errors"]
    following.write_text(BASE.replace("v1", "v2"))
    project.run("pin", folder, "--replace-base")

    assert "Set its `repository`" in error["remedy"]
    assert helm_image(folder, "--values", following) == "vllm/vllm-openai:v2"


def test_a_values_file_beside_the_pinned_one_is_not_left_broken(project, release):
    folder = chart(project, BASE)
    production = project.write("chart/values-prod.yaml", "image:\n  tag: v1\n")

    done = project.run("pin", folder / "values.yaml", "--replace-base", expect=1)
    project.run("pin", folder / "values.yaml", production, "--replace-base")

    assert "Pin it too" in done.json["errors"][0]["remedy"]
    assert helm_image(folder, "--values", production) == str(release)


def test_an_override_outside_the_chart_is_named(project, release):
    folder = chart(project, BASE)
    production = project.write("envs/prod.yaml", "image:\n  tag: v1\n")
    pin = ["pin", folder, production.parent, "--replace-base"]

    assert f"{production}:2: this overrides `image.tag`" in project.run(*pin, expect=1).stderr
    assert "warning" not in project.run(*pin, "--chart", folder).stderr
    assert helm_image(folder, "--values", production) == str(release)


@pytest.mark.parametrize("is_on", [True, False])
def test_each_image_of_a_values_file_is_verified(project, release, is_on):
    worker = "worker:\n  image: {repository: vllm/vllm-openai, tag: v1, digest: ''}\n"
    folder = chart(project, BASE + worker)
    pod = POD.format(labels="") + CONTAINER.format(image=SPLIT.replace("image", "worker.image"))
    project.write(
        "chart/templates/b.yaml", f"{{{{ if {str(is_on).lower()} }}}}\n{pod}{{{{ end }}}}"
    )

    for flag in ("--replace-base", "--check"):
        done = project.run("pin", folder, flag)
        assert done.json["files"][0]["verified"] == is_on
        assert ("no container with the image on line 5" in done.stderr) != is_on


@pytest.mark.parametrize("program", ["old", "new"])
def test_each_compose_verifies_a_service_of_any_profile(project, release, monkeypatch, program):
    """Debian's is 1.29."""
    if program == "old":
        if not Path("/usr/bin/docker-compose").exists():
            pytest.skip("Debian's docker-compose is not installed")
        monkeypatch.setenv("PATH", f"{project.folder / 'bin'}")
        project.write("bin/docker-compose", '#!/bin/sh\nexec /usr/bin/docker-compose "$@"\n')
        (project.folder / "bin/docker-compose").chmod(0o755)
    text = release.fill("services: {a: {image: 'REPO:old', profiles: [gpu]}}\n")

    done = project.run("pin", project.write("d/compose.yaml", text))

    assert done.json["files"][0]["verified"]
