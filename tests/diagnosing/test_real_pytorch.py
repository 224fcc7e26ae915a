"""`diagnose` against real torch.compile."""

import pytest

from tests.support import torch_base
from tests.support.images import distribution
from tests.support.slow_image import MODEL, TORCH_COMPILER, diagnose, server_files

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("pytorch")]


def write_base(project, model):
    app = distribution("app", server_files(model, TORCH_COMPILER), "1.0", torch_base.SITE)
    config = {**torch_base.CONFIG, "Entrypoint": ["python3", "-m", "app"]}
    project.base.image([*torch_base.intel_like_layers(), app], config=config)


def test_breaks_in_three_functions_are_cleared_by_one_command(project, docker):
    # Another kind of break lies behind a variable, for a second profile.
    branch = "def forward(x):\n    if BRANCHES and x.sum() > 0:\n        x = x + 1\n"
    model = "import os\nBRANCHES = 'BRANCHES' in os.environ\n" + MODEL
    write_base(project, model.replace("def forward(x):\n", branch))
    project.recipe(profiles={"p": {}, "branches": {"env": {"BRANCHES": "1"}}})

    cleared = diagnose(project, "--capture", "logging")

    functions = [each["function"] for each in cleared["compile_breaks"] if each["removed"]]
    assert functions == ["Linear.apply", "Attention.apply", "rotate"]
    assert all("Logger" in each["reason"] for each in cleared["compile_breaks"])
    assert (cleared["starts"], cleared["sampling_failure"]) == (4, None)
    assert cleared["patch"]["name"] == "logging"

    (other,) = diagnose(project, profile="branches", expect=1)["compile_breaks"]

    assert (other["function"], other["removed"]) == ("forward", False)
    assert other["reason"].startswith("Data-dependent branching")
