"""The public functions take arguments as callers write them, and raise only our errors."""

import errno
import inspect
from pathlib import Path

import pytest
import yaml

import topstitch
from tests.support.authoring import change, release
from tests.support.scripted_server import scripted_server
from topstitch.store.cache import Cache

FUNCTIONS = [name for name in topstitch.__all__ if name.islower()]
SMALL = {"concurrency": [1], "requests": 1, "output_tokens": 4, "repeats": 1}


@pytest.mark.parametrize("one", ["app/core.py", Path("app/core.py")])
def test_one_path_and_one_link_are_lists_of_one(project, one):
    release(project, "1.0")
    project.recipe()
    link = "https://github.com/acme/server/issues/1"

    edited = topstitch.edit(project.file, one)
    change(Path(edited.work_tree, "app/core.py"), "a = 0", "a = 1")
    topstitch.capture(project.file, "fix", upstream=link)

    assert edited.files == ("app/core.py",)
    written = yaml.safe_load((project.folder / "patches/fix/patch.yaml").read_text())
    assert written["upstream"] == [link]


def test_one_endpoint_and_one_check_are_lists_of_one():
    workload = topstitch.Workload(**SMALL)
    with scripted_server() as server:
        swept = topstitch.sweep(endpoints=server.url, workload=workload)
        sides = {"baseline": server.url, "candidate": server.url}
        compared = topstitch.compare(**sides, checks="completion", workload=workload)

    assert [each.endpoints for each in swept.measurements] == [(server.url,)]
    assert [check.name for check in compared.candidate.checks] == ["completion"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_list_parameter_declares_that_it_takes_one_string(name):
    parameters = inspect.signature(getattr(topstitch, name)).parameters.values()
    types = [str(parameter.annotation) for parameter in parameters]
    lists = [each for each in types if "Sequence[" in each or "Iterable[" in each]
    assert [each for each in lists if not each.startswith("str | ")] == []


def test_export_to_a_place_that_cannot_be_made(project):
    release(project, "1.0")
    project.recipe()

    with pytest.raises(topstitch.OutsideError, match="Check the path"):
        topstitch.export(project.file, output=project.file / "below-a-file")


@pytest.mark.parametrize(
    "name",
    ["build", "bump", "cache_usage", "check", "diff", "prune_cache", "publish", "status", "verify"],
)
def test_a_failing_disk_is_an_outside_error(project, monkeypatch, name):
    def broken():
        raise OSError(errno.EIO, "Input/output error")

    project.recipe()
    monkeypatch.setattr(Cache, "default", broken)

    with pytest.raises(topstitch.OutsideError, match="Input/output error"):
        getattr(topstitch, name)(*([] if "cache" in name else [project.file]))
