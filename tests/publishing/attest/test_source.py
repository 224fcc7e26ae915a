"""What provenance says of Git, from real repositories."""

import pytest

from tests.support.attestations import commit_all, git, write_patch, write_recipe
from tests.support.project import topstitch
from topstitch.secrets import public_link, public_remote


def published_source(project):
    project.run("publish", "--untested")
    return topstitch("inspect", f"oci:{project.folder}/out", "--json").json["source"]


def build(project):
    project.run("build", "--no-smoke", "--output", project.folder / "out")


@pytest.mark.parametrize(
    ("change", "dirty"),
    [
        (lambda project: None, False),
        (build, False),
        (lambda project: write_patch(project, "edited"), True),
        (lambda project: project.write("new folder/ünï file.txt", ""), True),
        (lambda project: git(project.folder, "mv", "base/oci-layout", "moved"), True),
    ],
    ids=["clean", "only the lock and the image", "edited", "untracked", "renamed"],
)
def test_dirty_means_that_the_tree_differs_from_the_commit(project, change, dirty):
    write_recipe(project)
    commit = commit_all(project.folder)
    git(project.folder, "config", "status.showUntrackedFiles", "no")
    change(project)

    source = published_source(project)

    assert (source["commit"], source["dirty"]) == (commit, dirty)


@pytest.mark.parametrize(("ignored", "dirty"), [("patches/", True), ("base/", False)])
def test_a_patch_that_git_ignores_is_not_in_the_commit(project, ignored, dirty):
    write_recipe(project)
    project.write(".gitignore", ignored)
    commit_all(project.folder)
    assert published_source(project)["dirty"] is dirty


def test_a_repository_without_a_commit(project):
    write_recipe(project)
    git(project.folder, "init")
    source = published_source(project)
    assert (source["commit"], source["dirty"]) == (None, True)


def test_a_repository_that_git_cannot_read_is_a_warning(project):
    write_recipe(project)
    project.write(".git", "gitdir: /nowhere")
    assert "will name no commit" in project.run("publish", "--untested").stderr
    assert published_source(project) is None


@pytest.mark.parametrize(
    ("remote", "public"),
    [
        ("https://example.com/a/b.git", "https://example.com/a/b.git"),
        ("https://TOKEN@example.com/a/b", "https://example.com/a/b"),
        ("https://me:p@ss/w#rd@example.com:8443/a", "https://example.com:8443/a"),
        ("https://example.com/a/b?private=TOKEN", "https://example.com/a/b"),
        ("https://example.com/a/b?private=TO@KEN", "https://example.com/a/b"),
        ("https://me:TO?KEN@example.com/a/b", None),
        ("ssh://git@example.com:22/a/b", "ssh://example.com:22/a/b"),
        ("git@example.com:a/b.git", "ssh://example.com/a/b.git"),
        ("/home/me/repository", None),
        ("file:///home/me/repository", None),
        ("C:/Users/me/repository", None),
        ("ext::ssh -i TOKEN example.com", None),
        ("", None),
    ],
)
def test_a_remote_keeps_only_its_host_and_path(remote, public):
    assert public_remote(remote) == public


@pytest.mark.parametrize(
    ("link", "public"),
    [
        ("https://example.com/show_bug.cgi?id=1#c2", "https://example.com/show_bug.cgi?id=1#c2"),
        ("https://example.com/@me/post?author=me", "https://example.com/@me/post?author=me"),
        ("https://example.com:8443/@me", "https://example.com:8443/@me"),
        ("https://me:p/ss@example.com/1", "https://example.com/1"),
        ("https://me:p@ss@example.com/1", "https://example.com/1"),
        (
            "https://example.com/1?access_token=X&id=2&X-Amz-Signature=Y",
            "https://example.com/1?id=2",
        ),
        ("https://example.com/1?jwt=X#c2", "https://example.com/1#c2"),
    ],
)
def test_a_link_loses_its_credentials_and_nothing_else(link, public):
    assert public_link(link) == public
