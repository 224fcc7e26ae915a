"""The lower bounds in pyproject.toml are true."""

import os
import subprocess

import pytest

from tests.support.lowest_versions import ROOT, lowest_python, source_path

# tests/runners/kubernetes/test_placing.py adds a whole publish, with a server in a cluster.
TESTS = [
    "tests/edits/test_rewrite.py",
    "tests/recipe/test_recipe_files.py",
    "tests/registry/test_listings.py",
    "tests/runners/kubernetes/test_client.py",
]


@pytest.mark.slow
def test_a_cross_section_of_the_tests_passes_with_the_lowest_versions(tmp_path):
    command = [lowest_python(), "-m", "pytest", "-q", f"--basetemp={tmp_path}/t", *TESTS]

    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | source_path(), capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout[-5000:] + done.stderr
