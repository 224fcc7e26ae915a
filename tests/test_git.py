"""Git with the user's settings, and isolated from them."""

import pytest

from topstitch.git import GitMissingError, init_git, run_git


def test_only_the_scratch_repository_ignores_the_users_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", "'demo.key=value'")
    assert run_git(tmp_path, "config", "demo.key").text == "value"
    assert init_git(tmp_path).run("config", "demo.key", check=False).status == 1


def test_a_failure_is_returned_with_its_message(tmp_path):
    result = run_git(tmp_path, "no-such-command")
    assert result.status == 1
    assert "not a git command" in result.stderr


def test_a_missing_git_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(GitMissingError, match="not installed"):
        run_git(tmp_path, "version")
