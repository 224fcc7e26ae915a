"""Tell data files, such as a benchmark's results, from the YAML and JSON that deploys an image."""

import re
from dataclasses import replace

from topstitch.deploy.pinning.documents import DeploymentFile, finder_for
from topstitch.deploy.pinning.pins import command_before
from topstitch.deploy.pinning.records import is_in_a_record
from topstitch.deploy.pinning.search import FoundFiles
from topstitch.deploy.pinning.search_scope import SearchedFile
from topstitch.deploy.pinning.yaml_format import yaml_uses

_DEPLOYMENT_NAME = re.compile(r"values|compose|container", re.IGNORECASE)
_DEPLOYMENT_KEY = re.compile(r"""\b(?:apiVersion|services|containers|containerDefinitions)"?:""")
_STARTS_A_CONTAINER = re.compile(r"\b(?:docker|podman|nerdctl) ")


def with_data_files_aside(found: FoundFiles) -> FoundFiles:
    """Move the YAML and JSON files that look like data to the files that are only read.

    Files that the user named, or that a deployment reads, stay. A new digest in the record of an
    earlier run would make that record false.
    """
    inputs = {real for each in found.deployments for real in each.real_inputs}
    data = [
        document
        for document in found.documents
        if document.file not in found.named and document.real not in inputs and _is_data(document)
    ]
    aside = [SearchedFile(each.file, True, each.file in found.tests) for each in data]
    documents = [each for each in found.documents if each not in data]
    return replace(found, documents=documents, others=[*found.others, *aside])


def _is_data(document: DeploymentFile) -> bool:
    """Whether a YAML or JSON file names images but shows no sign of deploying them."""
    if not document.uses or finder_for(document.file) is not yaml_uses:
        return False
    if _DEPLOYMENT_NAME.search(document.file.name) or _DEPLOYMENT_KEY.search(document.text):
        return False
    # People write settings in YAML, while programs write results in JSON.
    is_json = document.file.suffix == ".json"
    return not any(
        use.fields
        or (use.certain and not is_json)
        or _STARTS_A_CONTAINER.search(command_before(document, use.offset))
        for use in document.uses
        if not is_in_a_record(document, use)
    )
