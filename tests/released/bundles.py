"""Bundles as a release writes them, with and without the base, and what their image says."""

import json

from tests.released.sample_project import write_project
from tests.support.project import topstitch


def store_bundles(project, target):
    write_project(project)
    project.run("publish", "--untested")
    project.run("promote", target / "whole.tar", "--untested")
    project.run("promote", target / "without-base.tar", "--untested", "--without-base")
    inspection = topstitch("inspect", f"oci:{project.folder}/out:latest", "--json").json
    del inspection["image"]
    (target / "inspected.json").write_text(json.dumps(inspection, indent=2) + "\n")
