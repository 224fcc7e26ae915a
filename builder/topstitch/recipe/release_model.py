"""The keys of a recipe that say where and how its image is published."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from topstitch.oci.reference import LayoutReference, Reference, parse_reference
from topstitch.recipe.fields import Many, Regex, Section, Text
from topstitch.recipe.templates import checked_tag_template

TagTemplate = Annotated[Text, AfterValidator(checked_tag_template)]


def parse_destination(text: str, relative_to: Path) -> Reference | LayoutReference:
    """Parse `image` as a repository or a layout, with no tag or digest."""
    reference = parse_reference(text, relative_to)
    if not isinstance(reference, Reference | LayoutReference):
        raise ValueError("images are published to a registry or to oci:DIR")
    if reference.tag or reference.digest:
        raise ValueError(f"write {reference.name} alone, and put tags under `tags`")
    return reference


def _destination(text: str) -> str:
    """Validate that a text is a place to which images can be published."""
    parse_destination(text.strip(), Path())
    return text.strip()


def _key_name(text: str) -> str:
    """Validate that a signing key is named by a file or a URI, and is not pasted in."""
    if "-----BEGIN" in text:
        raise ValueError("name the key's file, or env://VARIABLE; do not paste the key itself")
    if not text.strip():
        raise ValueError("name the key's file, or a URI such as env://VARIABLE")
    return text.strip()


def _key_alone(value: object) -> object:
    """Expand a bare string into a mapping with that `key`."""
    return {"key": value} if isinstance(value, str) else value


# Not checked to exist: most machines that load a recipe must not hold its private key.
KeyName = Annotated[Text, AfterValidator(_key_name)]


class Signing(Section):
    key: KeyName
    """A cosign private key: a file, `env://VARIABLE` or a KMS URI. Its password is read from
    COSIGN_PASSWORD.
    """
    transparency_log: bool = False
    """Also enter the signature in Sigstore's public log, which is permanent."""


class BaseSignature(Section):
    key: KeyName | None = None
    """The signer's public key: a file, env://VARIABLE or a KMS URI."""
    identity: Text | None = None
    """For a keyless signature: the signer's exact name in the certificate."""
    identity_regex: Regex | None = None
    """In place of `identity`: a regular expression for the whole name."""
    issuer: Text | None = None
    """For a keyless signature: the OIDC issuer's URL."""
    transparency_log: bool = True
    """Require the signature to be in Sigstore's public log."""

    @model_validator(mode="after")
    def _names_one_signer(self) -> Self:
        """Require either `key` alone, or `issuer` with one kind of identity."""
        signers = list(filter(None, (self.key, self.identity, self.identity_regex)))
        if len(signers) != 1 or bool(self.issuer) == bool(self.key):
            raise ValueError(
                "name the signer by `key` alone, or by `issuer` with `identity` or `identity_regex`"
            )
        return self


class ReleaseKeys(Section):
    image: Annotated[Text, AfterValidator(_destination)]
    """Where to publish: a repository, or `oci:DIR`."""
    tags: Annotated[Many[TagTemplate], Field(min_length=1)] = ("{{ base.tag }}-{{ inputs }}",)
    """The tags to publish, which never move. Each is a sandboxed Jinja2 template with `base.name`,
    `base.tag` (`latest` if it has none), `base.digest`, `recipe` (the file's name without its
    suffix) and `inputs` (twelve hex digits that change whenever the image does).
    """
    floating_tags: Many[TagTemplate] = ()
    """More tags, such as `stable`, which follow each publication. They are templates too."""
    attestations: bool = True
    """Attach provenance, test results and a CycloneDX document to what is published. Turn it off
    for a registry that takes no OCI artifacts.
    """
    layer_index: bool = True
    """Publish an index of the base's layers beside the image, and read it in place of the layers.
    """
    sign: (
        Annotated[Signing, BeforeValidator(_key_alone, json_schema_input_type=str | Signing)] | None
    ) = None
    """Sign what is published, with cosign."""
    verify_base: (
        Annotated[
            BaseSignature, BeforeValidator(_key_alone, json_schema_input_type=str | BaseSignature)
        ]
        | None
    ) = None
    """Build only on a base whose cosign signature verifies."""

    @field_validator("sign")
    @classmethod
    def _signs_in_a_registry(cls, sign: Signing | None, info: ValidationInfo) -> Signing | None:
        """Refuse `sign` when the image is published to a layout."""
        if sign and info.data.get("image", "").startswith("oci:"):
            raise ValueError(
                "cosign signs images in a registry only; change `image` or drop `sign`"
            )
        return sign
