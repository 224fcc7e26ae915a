"""A project with published images, for tests of `pin`."""

from dataclasses import dataclass

from tests.support.images import digest
from topstitch.recipe.lock import Lock, Publication


@dataclass
class Release:
    repository: str
    tag: str
    digest: str

    def __str__(self):
        return f"{self.repository}:{self.tag}@{self.digest}"

    def fill(self, text):
        """REPO, HOST and PATH stand for the name; PIN, NEWTAG and DIGEST for the release."""
        host, _, path = self.repository.partition("/")
        words = {"PIN": self, "REPO": self.repository, "HOST": host, "PATH": path}
        for word, value in {**words, "NEWTAG": self.tag, "DIGEST": self.digest}.items():
            text = text.replace(word, str(value))
        return text


def record(project, repository, *releases, base="vllm/vllm-openai:v1"):
    """Write a recipe and its lock. Each release, newest first, is a tag or a dict of fields."""
    project.recipe(base=base, image=repository)
    published = []
    for fields in releases:
        fields = {"tags": [fields]} if isinstance(fields, str) else fields
        built_on = f"docker.io/{fields.get('base', base)}"
        defaults = {"image": repository, "digest": digest(fields["tags"][0].encode())}
        stamped = {**defaults, **fields, "base": f"{built_on}@{digest(built_on.encode())}"}
        published.append(Publication(**{"tested": True, **stamped}))
    project.lock.write_bytes(Lock(published=tuple(published)).to_bytes())
    return [Release(repository, each.tags[0], each.digest) for each in published]


def publish(project, registry, name, tag="v1-abc", **fields):
    """Record one release that the registry really holds."""
    stored = project.base.image([{"/name": name + tag}], tag=tag)["digest"]
    registry.push(project.base, f"{name}/vllm", tag)
    entry = {"tags": [tag], "digest": stored, **fields}
    return record(project, f"{registry.host}/{name}/vllm", entry)[0]
