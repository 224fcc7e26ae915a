"""`pin` prints no secret, and loses no edit."""

import pytest

import topstitch as api
from tests.support.deployments import publish
from tests.support.project import topstitch

SECRET = "s3cr3tValue"


@pytest.fixture
def release(project, registry, name):
    return publish(project, registry, name)


@pytest.mark.parametrize(
    ("file_name", "line"),
    [
        ("a.service", "ExecStart=/usr/bin/docker run -e HF_TOKEN=SECRET REPO:old --port 8000"),
        ("a.service", "ExecStart=/usr/bin/docker run REPO:old --api-key SECRET"),
        ("a.service", 'Environment="MINE=SECRET" "IMAGE=REPO:old"'),
        ("run.sh", "MINE=SECRET docker run REPO:old"),
        ("run.sh", "login -p SECRET && docker run REPO:old"),
        ("pod.json", '{"image": "REPO:old", "env": [{"name": "MINE", "value": "SECRET"}]}'),
        ("a.yaml", "a: {image: 'REPO:old', MINE: SECRET}"),
        ("a.yaml", "image: REPO:old  # token SECRET"),
    ],
)
def test_the_diff_shows_no_other_setting_of_a_line(project, release, file_name, line):
    file = project.write(file_name, release.fill(line.replace("SECRET", SECRET)))

    done = topstitch("pin", project.file, file, "--dry-run")

    assert SECRET not in done.stdout + done.stderr
    assert (release.fill("REPO:old") in done.stdout, str(release) in done.stdout) == (True, True)


@pytest.mark.parametrize("line", ['  image: "${IMAGE:-%s}"  # GPU 0', "FROM %s AS build"])
def test_a_line_with_no_other_setting_is_shown_whole(project, release, line):
    name = "Dockerfile" if "FROM" in line else "a.yaml"
    file = project.write(name, release.fill(line % "REPO:old" + "\n"))

    diff = topstitch("pin", project.file, file, "--dry-run").stdout

    assert diff.endswith(release.fill(f"-{line % 'REPO:old'}\n+{line % 'PIN'}\n"))


@pytest.mark.parametrize(
    ("variables", "setting"),
    [
        ('HF_TOKEN="SECRET\n', "a"),
        ("A=SECRET${b\n", "a"),
        ("SECRET/x+y\n", "a"),
        ("A=1\n", "SECRET${"),
    ],
)
def test_what_compose_quotes_in_an_error_is_masked(project, release, variables, setting):
    service = {"image": release.fill("REPO:old"), "environment": {"B": setting}}
    file = project.write("d/compose.yaml", {"services": {"a": service}})
    file.write_text(file.read_text().replace("SECRET", SECRET))
    project.write("d/.env", variables.replace("SECRET", SECRET))

    done = project.run("pin", file, "--dry-run")

    assert "fails on" in done.json["files"][0]["reason"]
    assert SECRET not in done.stdout + done.stderr


def test_a_file_that_is_saved_meanwhile_is_not_replaced(project, release):
    files = [project.write(f"d/{name}.yaml", release.fill("image: REPO:old\n")) for name in "ab"]

    class Saving(api.Progress):
        def step(self, text):
            files[1].write_text("saved: meanwhile\n")

    with pytest.raises(api.InputError, match="changed while this command ran"):
        api.pin(project.file, files, progress=Saving())

    assert [file.read_text() for file in files] == [
        release.fill("image: REPO:old\n"),
        "saved: meanwhile\n",
    ]
