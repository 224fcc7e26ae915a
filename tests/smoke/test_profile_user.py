"""A profile's `user` and `workdir`."""

from tests.support.images import python_layer
from tests.support.project import topstitch


def test_they_take_the_place_of_the_images(project, runner, name):
    project.base.image([python_layer(), {"/name": name}])
    shown = "import os; print(os.getuid(), os.getgid(), os.getcwd())"
    profile = {"user": "7:8", "workdir": "/bin", "entrypoint": ["python3", "-c", shown]}
    project.recipe(profiles={"a": profile})

    assert "7 8 /bin" in topstitch("run", project.file, "--profile", "a").stdout
