"""Small images to publish, and their attestations as `oras` finds them."""

import json
import subprocess

from tests.support.tools import run

SETTINGS = "/etc/app.conf"
ISSUE = "https://example.com/vendor/server/issues/699"


def write_patch(project, value="fixed", **keys):
    edit = {"file": SETTINGS, "replace": "broken", "with": value}
    return project.patch("fix", edit, **{"summary": "Stop the crash", "upstream": [ISSUE], **keys})


def write_recipe(project, registry=None, repository=None, layers=(), **keys):
    """One patch on a small base. With a registry, both the base and the image are in it."""
    if not project.base.tags():
        project.base.image([*layers, {SETTINGS: f"mode = broken  # {repository}\n"}])
    if not (project.folder / "patches/fix").exists():
        write_patch(project)
    if registry:
        keys.setdefault("image", f"{registry.host}/{repository}/app")
    if registry and "base" not in keys:
        keys["base"] = registry.push(project.base, f"{repository}/base")
    project.recipe("../patches/fix", **keys)
    return keys.get("image")


def discovered(image, digest):
    """The descriptors of an image's referrers. `image` is a repository, or a layout's folder."""
    found = run("oras", "discover", _flag(image), "--format", "json", f"{image}@{digest}")
    listing = json.loads(found)
    return listing.get("manifests") or listing.get("referrers") or []


def documents(image, digest):
    """Each attestation by its kind, of which there must be one each."""
    found = {}
    for entry in discovered(image, digest):
        name = f"{image}@{entry['digest']}"
        manifest = json.loads(run("oras", "manifest", "fetch", _flag(image), name))
        blob = f"{image}@{manifest['layers'][0]['digest']}"
        kind = manifest["annotations"]["topstitch.attestation"].partition(".")[0]
        assert kind not in found
        found[kind] = json.loads(run("oras", "blob", "fetch", _flag(image), "--output", "-", blob))
    return found


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def commit_all(folder):
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", "change")
    return git(folder, "rev-parse", "HEAD").strip()


def _flag(image):
    return "--plain-http" if isinstance(image, str) else "--oci-layout"


def write_two_platforms(project):
    machines = ("amd64", "arm64")
    layers = [{SETTINGS: "broken"}]
    project.base.index([project.base.image(layers, None, architecture=each) for each in machines])
