"""The keys of a recipe."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from topstitch.oci.platform import Platform
from topstitch.oci.reference import parse_reference
from topstitch.recipe.fields import Many, Pairs, Regex, Section, Text
from topstitch.recipe.package_model import PackageKeys
from topstitch.recipe.patch import Allow
from topstitch.recipe.profile_model import Arguments, absolute_folder
from topstitch.recipe.release_model import ReleaseKeys
from topstitch.recipe.smoke_model import SmokeKeys
from topstitch.recipe.step_model import RunStep, RunSteps
from topstitch.recipe.templates import checked_template
from topstitch.recipe.versions import Versions

PATCH_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


def _base(text: str) -> str:
    """Validate that a text is an image reference."""
    parse_reference(text.strip(), Path())
    return text.strip()


def _platform(text: str) -> str:
    """Validate a platform, and return its usual spelling."""
    return str(Platform.parse(text))


def _label_templates(labels: dict[str, str]) -> dict[str, str]:
    """Validate the labels' templates, and refuse the labels that Topstitch writes itself."""
    for name, template in labels.items():
        if name.startswith(("topstitch.", "org.opencontainers.image.base.")):
            raise ValueError(f"Topstitch writes {name} itself; remove it")
        checked_template(template)
    return labels


def _versions(text: str) -> str:
    """Validate a range of versions, and return its normal form."""
    return str(Versions.parse(text))


def _patch_name(text: str) -> str:
    """Validate the characters and the length of a patch's name."""
    if not PATCH_NAME.fullmatch(text):
        raise ValueError("use up to 100 letters, digits and . _ - between them")
    return text


class ConfigSection(Section):
    env: Pairs = Field(default_factory=dict)
    """Variables to set, as a mapping or a list of NAME=VALUE. Values are literal, so one such as
    `/opt/bin:$PATH` is refused.
    """
    labels: Annotated[Pairs, AfterValidator(_label_templates)] = Field(default_factory=dict)
    """Labels to set. Their values are templates, as for `tags`."""
    entrypoint: Arguments | None = None
    """The image's new entrypoint. It also clears the base's `cmd`, as in a Dockerfile."""
    cmd: Arguments | None = None
    """The image's new command: a list, or text that is split as a shell would split it."""
    user: Text | None = None
    """The user that the image runs as."""
    workdir: Annotated[Text, AfterValidator(absolute_folder)] | None = None
    """The image's working folder, as an absolute path."""


class PatchEntry(Section):
    patch: Text
    """A folder with a patch.yaml, a diff, or a glob of them. A glob lists its matches in name
    order; matching nothing is an error, as is `**`. One that ends in `*` takes only `.patch` and
    `.diff` files and patch folders.
    """
    name: Annotated[Text, AfterValidator(_patch_name)] | None = None
    """The patch's name, in place of the name of its folder or file. It must be unique."""
    versions: Annotated[Text, AfterValidator(_versions)] | None = None
    """The bases that get the patch: a range for the version in the base's tag, or for a
    distribution, as in `vllm>=0.26`.
    """
    allow: Allow = ()
    """Findings to accept, besides those of its patch.yaml."""
    replaces: Text | None = None
    """The name of an earlier patch, from a glob or `extends`, whose place this one takes."""


def _patch_entry(value: object) -> object:
    """Expand an item of `patches` that is just a path into a mapping."""
    return {"patch": value} if isinstance(value, str) else value


class RecipeFile(SmokeKeys, PackageKeys, ReleaseKeys):
    extends: Many[Text] = ()
    """Files to start from. Lists are appended, mappings merged, and other values replaced."""
    base: Annotated[Many[Annotated[Text, AfterValidator(_base)]], Field(min_length=1)]
    """The image to patch, or a list of them, each of which gives an image. It is in a registry, or
    is `oci:DIR[:TAG]`, `docker-archive:FILE[:REPOSITORY:TAG]` (plain, gzip, bzip2 or xz) or
    `docker-daemon:REPOSITORY[:TAG]`.
    """
    platforms: Many[Annotated[Text, AfterValidator(_platform)]] = ()
    """The platforms to build, such as linux/amd64. By default, every platform of the base."""
    newer_tags: Regex | None = None
    """A regular expression that matches the whole of each tag that counts as a release of the base.
    Tags are ordered by its group named `version`, or else by their first dotted number.
    """
    steps: RunSteps = Field((), alias="run", title="Run")
    """Shell commands that Docker runs as root, by default before all else. Not reproducible."""
    patches: Many[
        Annotated[
            PatchEntry, BeforeValidator(_patch_entry, json_schema_input_type=str | PatchEntry)
        ]
    ] = ()
    """The patches, applied in order. Each is a path, or a mapping with options."""
    skip: Many[Text] = ()
    """The names of patches, from a glob or `extends`, that this recipe leaves out. A name that
    nearly matches one is an error.
    """
    config: ConfigSection = Field(default_factory=ConfigSection)
    """Changes to the image's settings. All that is not named is carried over from the base."""
    allow: Allow = ()
    """Findings to accept, such as `unmet-requirement xformers`. Some belong to no patch."""

    @property
    def early_steps(self) -> tuple[RunStep, ...]:
        """The `run` steps that come before the patches."""
        return tuple(step for step in self.steps if not step.after)

    @property
    def late_steps(self) -> tuple[RunStep, ...]:
        """The `run` steps that come after the patches."""
        return tuple(step for step in self.steps if step.after)

    @property
    def run(self) -> tuple[str, ...]:
        """The commands of all steps, in the order in which they run."""
        return tuple(step.command for step in (*self.early_steps, *self.late_steps))
