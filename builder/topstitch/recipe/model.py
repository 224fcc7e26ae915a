"""The keys of a recipe."""

from pathlib import Path
from typing import Annotated

from packaging.specifiers import SpecifierSet
from pydantic import AfterValidator, BeforeValidator, Field

from topstitch.oci.platform import Platform
from topstitch.oci.reference import parse_reference
from topstitch.recipe.fields import Many, Pairs, Regex, Section, Text
from topstitch.recipe.package_model import PackageKeys
from topstitch.recipe.profile_model import Arguments
from topstitch.recipe.release_model import ReleaseKeys
from topstitch.recipe.smoke_model import SmokeKeys
from topstitch.recipe.templates import checked_template


def _base(text: str) -> str:
    parse_reference(text.strip(), Path())
    return text.strip()


def _platform(text: str) -> str:
    return str(Platform.parse(text))


def _label_templates(labels: dict[str, str]) -> dict[str, str]:
    for name, template in labels.items():
        if name.startswith(("topstitch.", "org.opencontainers.image.base.")):
            raise ValueError(f"Topstitch writes {name} itself; remove it")
        checked_template(template)
    return labels


def _workdir(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError(f"{path!r} is not absolute; write the whole path, from /")
    return path


def _versions(text: str) -> str:
    try:
        return str(SpecifierSet(text))
    except ValueError:
        raise ValueError(f'{text!r} is not a version range; write it like ">=0.25,<0.27"') from None


class ConfigSection(Section):
    env: Pairs = Field(default_factory=dict)
    labels: Annotated[Pairs, AfterValidator(_label_templates)] = Field(default_factory=dict)
    entrypoint: Arguments | None = None
    """Also clears the base's `cmd`, as in a Dockerfile."""
    cmd: Arguments | None = None
    user: Text | None = None
    workdir: Annotated[Text, AfterValidator(_workdir)] | None = None


class PatchEntry(Section):
    patch: Text
    """A folder with a patch.yaml, or a diff."""
    versions: Annotated[Text, AfterValidator(_versions)] | None = None
    """Only for bases whose tag holds a version in this range."""


def _patch_entry(value: object) -> object:
    return {"patch": value} if isinstance(value, str) else value


class RecipeFile(SmokeKeys, PackageKeys, ReleaseKeys):
    base: Annotated[Many[Annotated[Text, AfterValidator(_base)]], Field(min_length=1)]
    """One image or several. Also oci:DIR[:TAG], docker-archive:FILE, docker-daemon:REF."""
    platforms: Many[Annotated[Text, AfterValidator(_platform)]] = ()
    """By default, every platform of the base."""
    newer_tags: Regex | None = None
    """A regular expression for the base's tags that count as releases of the same family."""
    run: Many[Annotated[Text, Field(min_length=1)]] = ()
    """Shell commands that Docker runs as root, before all else. Not reproducible."""
    patches: Many[
        Annotated[
            PatchEntry, BeforeValidator(_patch_entry, json_schema_input_type=str | PatchEntry)
        ]
    ] = ()
    """Applied in order."""
    config: ConfigSection = Field(default_factory=ConfigSection)
