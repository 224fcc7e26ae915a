"""Names, flags, exit codes and JSON keys that a release offered are still there."""

from tests.released import scenarios
from tests.released.command_line import command_line
from tests.released.documented import variables_in_source
from tests.released.python_api import python_api
from tests.released.snapshots import FOLDER, RELEASES, assert_kept, read_surface
from topstitch.cli import main


def test_the_python_api():
    assert_kept("python-api", python_api())


def test_environment_variables():
    assert_kept("environment", variables_in_source())


def test_commands_arguments_and_flags():
    assert_kept("command-line", command_line(main.topstitch))


def test_documents_and_exit_codes_without_docker(project, monkeypatch):
    assert_kept("json-without-docker", scenarios.without_docker(project, monkeypatch))


def test_documents_and_exit_codes_of_compare_and_sweep(tmp_path):
    assert_kept("json-serving", scenarios.serving(tmp_path))


def test_documents_and_exit_codes_in_containers(fleet):
    surface, _ = scenarios.in_containers(fleet)
    assert_kept("json-in-containers", surface)


def test_each_release_recorded_every_command_that_has_json():
    for release in RELEASES:
        flags = read_surface(FOLDER / release / "command-line.json")
        ran = {path for file in (FOLDER / release).glob("json-*") for path in read_surface(file)}
        offered = {path.removeprefix("topstitch ") for path in flags if path.endswith(" --json")}
        assert offered - ran == set(), "add a run to scenarios.py, and record the release again"
