"""`--json` is Topstitch's only before `--`."""

from tests.support.project import topstitch


def test_the_flag_of_another_program_prints_no_json(tmp_path):
    absent = tmp_path / "absent.yaml"

    assert topstitch("run", absent, "--", "tool", "--json", expect=2).stdout == ""
    assert topstitch("run", absent, "--json", "--", "tool", expect=2).json["errors"]
