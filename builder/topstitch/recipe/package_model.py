"""The keys of a recipe that concern the image's Python."""

from typing import Annotated

from pydantic import AfterValidator, ValidationInfo

from topstitch.recipe.fields import Many, Section, Text


def _requirement(text: str, info: ValidationInfo) -> str:
    """Validate an entry of `install`: a requirement, or a wheel's path or URL."""
    # Imported here because the packaging libraries are slow to load, and few recipes need them.
    from topstitch.python_env.install_entry import parse_wanted

    return parse_wanted(text, (info.context or {})["folder"]).written


def _name(text: str) -> str:
    """Validate and normalise a distribution's name."""
    from topstitch.python_env.install_entry import parse_name

    return parse_name(text)


class PackageKeys(Section):
    python: Text | None = None
    """The Python interpreter that the server runs, for images where that is ambiguous."""
    uninstall: Many[Annotated[Text, AfterValidator(_name)]] = ()
    """Distributions to remove, before any is installed. A name that is not installed gives a
    warning, or an error if it looks mistyped.
    """
    install: Many[Annotated[Text, AfterValidator(_requirement)]] = ()
    """Requirements, or wheels by path or address. Their dependencies are not installed."""
