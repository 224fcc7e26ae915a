"""A project that publishes to a staging registry, for tests of `promote`."""

import json
from urllib.request import Request

from tests.support.attestations import discovered, write_patch, write_recipe
from tests.support.project import topstitch
from tests.support.registry import open_directly
from tests.support.registry_fixtures import noise

BIG = 2_000_000


def staged(project, registry, name, **keys):
    """Write a recipe with a floating tag, on a base that has one large layer."""
    layers = [{"/lib/big.so": noise(BIG, name)}]
    keys.setdefault("floating_tags", ["stable"])
    return write_recipe(project, registry, name, layers, **keys)


def publish(project, value="fixed"):
    write_patch(project, value)
    return project.run("publish", "--untested").result


def promote(source, destination, *options, expect=0):
    return topstitch(
        "promote", source, destination, "--untested", *options, "--json", expect=expect
    )


def referrers(repository, digest):
    return sorted(each["digest"] for each in discovered(repository, digest))


def promoted(project):
    return json.loads(project.lock.read_text()).get("promoted", [])


def delete_manifest(registry, name, digest):
    url = f"http://{registry.host}/v2/{name}/manifests/{digest}"
    open_directly(Request(url, method="DELETE")).close()
