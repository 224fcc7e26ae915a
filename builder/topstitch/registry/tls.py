"""A registry's private CAs and client certificates, from Docker's and Podman's `certs.d`."""

import os
import ssl
from pathlib import Path

from topstitch.errors import InputError, Place
from topstitch.registry.settings import docker_config_folder, user_config_folder


def certificate_folders(registry: str) -> list[Path]:
    """List the `certs.d` folders of Docker and Podman for one registry."""
    parents = [
        docker_config_folder(),
        user_config_folder() / "docker",
        user_config_folder() / "containers",
        Path("/etc/docker"),
        Path("/etc/containers"),
    ]
    return [parent / "certs.d" / registry for parent in parents]


def tls_context(registry: str, verify: bool) -> ssl.SSLContext:
    """Make a TLS context with a registry's private CAs and client certificates."""
    context = ssl.create_default_context()
    # Python 3.13 turned this on, and refuses home-made CAs that Docker and Podman accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # Like them, trust a certificate that is listed even if it is not a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    # The last client certificate wins, so the user's own folders go last.
    for folder in reversed(certificate_folders(registry)):
        for file in sorted(folder.iterdir()) if os.access(folder, os.R_OK) else []:
            try:
                if file.suffix == ".crt":
                    context.load_verify_locations(file)
                elif file.suffix == ".cert":
                    context.load_cert_chain(file, file.with_suffix(".key"), password="")
            except OSError as error:
                raise InputError(
                    f"cannot load the certificate: {error}",
                    "A CA is NAME.crt in PEM form; a client's NAME.cert needs an unencrypted "
                    "NAME.key beside it.",
                    Place(file),
                ) from None
    return context
