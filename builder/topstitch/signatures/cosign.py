"""Signatures, made and checked by the `cosign` program."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from topstitch.errors import CheckError, InputError, OutsideError, Place
from topstitch.oci.reference import Reference
from topstitch.recipe.release_model import BaseSignature, Signing
from topstitch.registry.settings import read_settings
from topstitch.secrets import without_credentials

_TESTED = "topstitch.tested"
_PUBLIC_KEY_VARIABLE = "TOPSTITCH_PUBLIC_KEY"
# cosign's exit codes for "none" and "none that match". With bundles it exits 1 for the latter.
_UNSIGNED_CODES = (10, 12)
_UNSIGNED_TEXT = re.compile(r"no matching (attestations|signatures)")


@dataclass(frozen=True)
class Signer:
    """Signs images with one cosign key."""

    key: str
    public_key: str
    transparency_log: bool

    def has_signed(self, image: Reference, *, as_tested: bool) -> bool:
        """Whether this key has signed the image; with `as_tested`, as a tested one."""
        arguments = ["verify", f"--key=env://{_PUBLIC_KEY_VARIABLE}"]
        arguments += [f"--annotations={_TESTED}=true"] if as_tested else []
        arguments += [] if self.transparency_log else ["--insecure-ignore-tlog"]
        done = _cosign([*arguments, *_naming(image)], {_PUBLIC_KEY_VARIABLE: self.public_key})
        return done.returncode == 0

    def sign(self, image: Reference, *, tested: bool) -> None:
        """Sign an image and record whether it was tested, then verify the signature.

        Does nothing if this key has signed it already, unless `tested` is new.
        """
        if self.has_signed(image, as_tested=tested):
            return
        arguments = ["sign", "--yes", f"--key={self.key}"]
        arguments += [f"--annotations={_TESTED}={str(tested).lower()}"]
        arguments += [] if self.transparency_log else ["--tlog-upload=false"]
        # A variable and not a flag, because releases before 2.6 refuse the flag.
        offline = {} if self.transparency_log else {"COSIGN_USE_SIGNING_CONFIG": "false"}
        done = _cosign([*arguments, *_naming(image)], offline)
        if done.returncode:
            raise OutsideError(
                f"cosign could not sign {image}: {_complaint(done)}",
                "No tag has moved. Publish again once cosign can push there. It rewrites tags "
                "named `sha256-*`, so exempt those from any rule for immutable tags.",
            )
        if not self.has_signed(image, as_tested=tested):
            raise OutsideError(
                f"cosign signed {image}, but cannot verify that signature",
                "No tag has moved. Run `cosign verify` on it to see why.",
            )


def open_signer(signing: Signing, place: Place) -> Signer:
    """Open the signing key now, so that a wrong password shows before the tests run."""
    key = _key_argument(signing.key, place)
    done = _cosign(["public-key", f"--key={key}"])
    if done.returncode:
        raise InputError(
            f"cosign cannot open the signing key: {_complaint(done)}",
            "Name a cosign private key, and put its password in COSIGN_PASSWORD.",
            place,
        )
    return Signer(key, done.stdout, signing.transparency_log)


def require_signature(image: Reference, wanted: BaseSignature, place: Place) -> None:
    """Raise CheckError unless the image has a valid signature from the wanted signer."""
    arguments = ["verify", *_signer_arguments(wanted, place)]
    arguments += [] if wanted.transparency_log else ["--insecure-ignore-tlog"]
    done = _cosign([*arguments, *_naming(image)])
    if done.returncode in _UNSIGNED_CODES or (
        done.returncode and _UNSIGNED_TEXT.search(done.stderr)
    ):
        hint = " For a signature outside the public log, set `transparency_log: false`."
        raise CheckError(
            f"the base {image} has no valid signature from this signer: {_complaint(done)}",
            "Check the signer, and where the base came from." + hint * wanted.transparency_log,
            place,
        )
    if done.returncode:
        raise OutsideError(
            f"cosign could not check the signature of {image}: {_complaint(done)}",
            "Check that the key is a public one, and that cosign can reach the registry"
            + (" and Sigstore." if wanted.transparency_log else "."),
            place,
        )


def _signer_arguments(wanted: BaseSignature, place: Place) -> list[str]:
    """Return cosign's flags for the expected signer: a key, or an issuer and an identity."""
    if wanted.key:
        return [f"--key={_key_argument(wanted.key, place)}"]
    issuer = f"--certificate-oidc-issuer={wanted.issuer}"
    if wanted.identity:
        return [issuer, f"--certificate-identity={wanted.identity}"]
    # Unanchored, it would accept any signer who puts the expected name inside their own.
    return [issuer, f"--certificate-identity-regexp=^(?:{wanted.identity_regex})$"]


def _key_argument(key: str, place: Place) -> str:
    """The value for cosign's `--key`: a URI as it is, or a path resolved from the recipe."""
    if re.match(r"\w+://|pkcs11:", key):
        return key
    path = place.file.parent / Path(key).expanduser()
    if not os.path.isfile(path):
        raise InputError(f"there is no key {key}", "Paths are relative to the recipe.", place)
    return str(path.absolute())


def _naming(image: Reference) -> list[str]:
    """The cosign arguments that name an image by digest, and allow an insecure registry."""
    insecure = image.registry in read_settings().insecure
    allowances = ["--allow-insecure-registry", "--allow-http-registry"] if insecure else []
    return [*allowances, "--", f"{image.name}@{image.digest}"]


def _cosign(
    arguments: Sequence[str], variables: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run cosign and capture its output. Raise if it is not installed."""
    try:
        # cosign times itself out. With no input it cannot wait at a prompt that nobody sees.
        return subprocess.run(
            ["cosign", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env={**os.environ, **(variables or {})},
        )
    except FileNotFoundError:
        raise OutsideError(
            "the recipe's `sign` or `verify_base` needs cosign, which is not on the PATH",
            "Install cosign.",
        ) from None


def _complaint(done: subprocess.CompletedProcess[str]) -> str:
    """cosign's error message on one line, shortened and without credentials."""
    said = done.stderr.rpartition("error during command execution:")[2]
    return " ".join(map(without_credentials, said.split()))[:500] or f"exit code {done.returncode}"
