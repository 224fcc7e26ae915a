"""Which digest `pin` writes, when it refuses, and what it leaves on disk."""

import shlex
from pathlib import Path

import pytest
import yaml

from tests.support.deployments import publish, record
from tests.support.images import digest
from tests.support.project import topstitch
from tests.support.tools import run
from topstitch.deploy.pinning.documents import LARGEST_FILE

REPOSITORY = "127.0.0.1:9/team/vllm"


@pytest.fixture
def release(project, registry, name):
    return publish(project, registry, name)


def planned(project, image, *options, expect=0):
    """What a reference would become, by the lock alone."""
    file = project.write("compose.yaml", f"image: {image}\n")
    done = project.run("pin", file, "--dry-run", "--offline", *options, expect=expect)
    return done.json["errors"][0] if expect else done.result["after"]


def test_a_published_image_is_pinned_at_the_digest_that_the_registry_holds(project, registry, name):
    project.base.image([{"/etc/motd": "a"}])
    repository = f"{registry.host}/{name}/app"
    project.recipe(image=repository, config={"env": {"A": "1"}})
    tag = project.run("publish", "--untested").result["tags"][0]
    file = project.write("compose.yaml", f"image: {repository}\n")

    assert "published untested" in project.run("pin", file, expect=1).stderr
    assert file.read_text() == f"image: {repository}\n"
    project.run("pin", file, "--untested")

    stored = run("crane", "digest", f"{repository}:{tag}").strip()
    assert file.read_text() == f"image: {repository}:{tag}@{stored}\n"


def test_a_digest_that_the_registry_lacks_is_not_written(project, registry, name):
    (release,) = record(project, f"{registry.host}/{name}/vllm", "v1-abc")
    file = project.write("compose.yaml", release.fill("image: REPO:old"))

    assert "no longer holds" in project.run("pin", file, expect=3).stderr
    assert file.read_text() == release.fill("image: REPO:old")

    project.run("pin", file, "--offline")
    assert file.read_text() == release.fill("image: PIN")


def test_a_layout_is_deployed_under_another_name(project):
    project.base.image([{"/etc/motd": "a"}])
    project.recipe(config={"env": {"A": "1"}})
    built = project.run("publish", "--untested").result
    file = project.write("compose.yaml", "image: localhost/app")

    assert "--as" in project.run("pin", file, "--untested", expect=2).stderr
    project.run("pin", file, "--untested", "--as", "localhost/app:1", expect=2)
    project.run("pin", file, "--untested", "--as", "localhost/app", "--offline")

    assert file.read_text() == f"image: localhost/app:{built['tags'][0]}@{built['digest']}"


def test_a_host_is_found_however_it_is_spelt_and_keeps_its_spelling(project):
    project.base.image([{}])
    project.recipe()
    built = project.run("publish", "--untested").result
    spellings = ["Mirror.Example/app", "mirror.example:443/app"]
    other = "- image: mirror.example:5443/app:old\n"
    file = project.write("pods.yaml", "".join(f"- image: {n}:old\n" for n in spellings) + other)

    project.run("pin", file, "--untested", "--as", "mirror.example/app", "--offline")

    pinned = f"{built['tags'][0]}@{built['digest']}"
    assert file.read_text() == "".join(f"- image: {n}:{pinned}\n" for n in spellings) + other


@pytest.mark.parametrize(
    ("deployed_as", "written", "code"),
    [
        ("team/app", "Index.Docker.io/team/app", 0),
        ("app", "docker.io:443/app", 0),
        ("mirror.example/team/app", "Mirror.Example/${NS}/app", 1),
        ("mirror.example/team/app", "mirror.example:443/${NS}/app", 1),
    ],
)
def test_no_spelling_of_a_host_is_skipped_in_silence(project, deployed_as, written, code):
    project.base.image([{}])
    project.recipe()
    built = project.run("publish", "--untested").result
    file = project.write("pods.yaml", f"- image: {deployed_as}:old\n- image: {written}:old\n")

    project.run("pin", file, "--untested", "--as", deployed_as, "--offline", expect=code)

    assert file.read_text().count(built["digest"]) == (0 if code else 2)


def test_check_and_dry_run_change_nothing(project, release):
    before = release.fill("HF_TOKEN=hf_secret\nIMAGE=REPO:old\n")
    file = project.write(".env", before)

    assert (
        f"should be {release}" in topstitch("pin", project.file, file, "--check", expect=1).stdout
    )
    diff = topstitch("pin", project.file, file, "--dry-run").stdout

    assert diff.endswith(release.fill("@@ -2 +2 @@\n-IMAGE=REPO:old\n+IMAGE=PIN\n"))
    assert "hf_secret" not in diff
    assert file.read_text() == before
    project.run("pin", file)
    project.run("pin", file, "--check")


def test_a_folder_is_searched_and_modes_and_links_are_kept(project, release):
    stale = release.fill("image: REPO:old\n")
    real = project.write("deploy/prod/app.yaml", stale)
    real.chmod(0o440)
    link = project.folder / "deploy/link.yaml"
    link.symlink_to(real)
    left = [project.write(name, stale) for name in ("NOTES.md", ".git/a.yaml", "a.yaml.bak")]
    project.write("deploy/unrelated.yaml", "not: [yaml")
    recipe = project.file.read_bytes()

    project.run("pin", project.folder)

    assert (real.read_text(), real.stat().st_mode & 0o777) == (f"image: {release}\n", 0o440)
    assert link.is_symlink()
    assert {file.read_text() for file in left} == {stale}
    assert project.file.read_bytes() == recipe


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a: [unclosed\n", "not valid YAML"),
        ("image: a".encode("utf-16"), "not UTF-8"),
        (b"a: \x07", "control characters"),
        (b"a: &a {<<: *a}", "nest too deeply"),
        (b"#" * (LARGEST_FILE + 1), "limit of 8 MiB"),
        (None, "cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_bad_file_stops_all(project, content, message):
    record(project, REPOSITORY, "v1-abc")
    good = project.write("good.yaml", f"image: {REPOSITORY}")
    bad = project.write("bad.yaml", content) if content else project.folder / "absent.yaml"

    assert message in project.run("pin", good, bad, expect=2).stderr
    assert good.read_text() == f"image: {REPOSITORY}"


def test_a_write_that_fails_puts_the_other_files_back(project, release, monkeypatch):
    files = [project.write(f"deploy/{n}.yaml", release.fill("image: REPO")) for n in range(3)]
    rename = Path.replace

    def busy(self, target):
        if target == files[1]:
            raise OSError(16, "Device or resource busy", str(target))
        return rename(self, target)

    monkeypatch.setattr(Path, "replace", busy)
    project.run("pin", *files, expect=3)

    assert {file.read_text() for file in files} == {release.fill("image: REPO")}
    assert sorted(files[0].parent.iterdir()) == files


def test_matching_nothing_is_an_error(project):
    project.recipe(image=REPOSITORY)
    assert "topstitch publish" in planned(project, REPOSITORY, expect=1)["remedy"]
    record(project, REPOSITORY, "v1-abc")
    assert "found no reference" in planned(project, f"{REPOSITORY}2:a", expect=1)["message"]
    assert "--replace-base" in planned(project, "vllm/vllm-openai:v1", expect=1)["remedy"]


def test_only_the_version_of_the_base_that_was_patched_is_replaced(project, release):
    base_digest = digest(b"docker.io/vllm/vllm-openai:v1")
    others = "c: {image: vllm/vllm-openai:v2}\nd: {image: vllm/vllm-openai-cpu:v1}\n"
    file = project.write(
        "compose.yaml",
        "a: {image: docker.io/vllm/vllm-openai:v1}\n"
        f"b: {{image: vllm/vllm-openai@{base_digest}}}\n{others}",
    )

    done = project.run("pin", file, "--replace-base")

    assert file.read_text() == f"a: {{image: {release}}}\nb: {{image: {release}}}\n{others}"
    assert "compose.yaml:3: left vllm/vllm-openai:v2" in done.stderr


def test_previous_goes_back_one_publication_even_across_a_bump(project):
    older = {"tags": ["v0-b"], "base": "vllm/vllm-openai:v0"}
    new, old, oldest = record(project, REPOSITORY, "v1-c", older, {**older, "tags": ["v0-a"]})

    assert planned(project, old) == str(new)
    assert planned(project, new, "--previous") == planned(project, old, "--previous") == str(old)
    assert planned(project, new, "--to", "v0-a") == str(oldest)
    assert planned(project, new, "--to", old.digest, "--previous") == str(oldest)
    assert "nothing before" in planned(project, new, "--to=v0-a", "--previous", expect=1)["message"]
    assert "v0-b" in planned(project, new, "--to", "typo", expect=2)["remedy"]


def test_an_untested_digest_is_never_passed_over_for_a_tested_one(project):
    new, _ = record(project, REPOSITORY, {"tags": ["v1-b"], "tested": False}, "v1-a")

    assert "v1-b was published untested" in planned(project, REPOSITORY, expect=1)["message"]
    assert planned(project, REPOSITORY, "--untested") == str(new)


def test_with_several_bases_a_reference_stays_with_its_own(project):
    on_two = {"base": "vllm/vllm-openai:v2"}
    two, one, old_two = record(
        project, REPOSITORY, {"tags": ["v2-b"], **on_two}, "v1-a", {"tags": ["x"], **on_two}
    )
    project.recipe(base=["vllm/vllm-openai:v1", "vllm/vllm-openai:v2"], image=REPOSITORY)

    assert planned(project, f"{REPOSITORY}@{old_two.digest}") == str(two)
    assert planned(project, f"{REPOSITORY}:x") == str(two)
    assert planned(project, f"{REPOSITORY}:v1-unknown") == str(one)
    assert planned(project, "vllm/vllm-openai:v1", "--replace-base") == str(one)
    assert planned(project, two, "--previous") == str(old_two)
    assert "--to" in planned(project, f"{REPOSITORY}:latest", expect=1)["remedy"]
    assert planned(project, f"{REPOSITORY}:latest", "--to", "v1") == str(one)


def test_resolve_gives_the_other_images_their_digests(project, release):
    kept = (
        f"c: {{image: 'REPO:old@{digest(b'')}', command: 'proxy cache:6379 a/b:c'}}\n"
        "d: {image: '${IMAGE}'}\ne: {build: ., image: 'REPO:local'}\nf: {image: placeholder}\n"
        "images: [{name: placeholder, newName: 'REPO', digest: DIGEST}]\n"
    )
    text = "a:\n  image: REPO:%s\nb:\n  image:\n    repository: REPO\n    tag: %s\n"
    file = project.write("a.yaml", release.fill(text % ("NEWTAG", "NEWTAG") + kept))

    topstitch("pin", "--resolve", "--check", file, expect=1)
    assert "--chart" in topstitch("pin", "--resolve", file, expect=1).stderr
    topstitch("pin", "--resolve", "--unverified", file)

    assert file.read_text() == release.fill(text % ("NEWTAG@DIGEST", "NEWTAG@DIGEST") + kept)
    topstitch("pin", "--resolve", "--check", file)
    absent = project.write("Dockerfile", release.fill("FROM scratch AS a\nFROM a\nFROM REPO:no\n"))
    assert "Dockerfile:3" in topstitch("pin", "--resolve", absent, expect=3).stderr


def test_the_pre_commit_hooks_find_drift_and_mend_it(project, release):
    hooks = yaml.safe_load((Path(__file__).parents[3] / ".pre-commit-hooks.yaml").read_text())
    check, mend = (shlex.split(hook["entry"])[1:] for hook in hooks)
    file = project.write("compose.yaml", release.fill("image: REPO:old"))

    topstitch(*check, project.file, file, expect=1)
    topstitch(*mend, project.file, file)
    topstitch(*check, project.file, file)
