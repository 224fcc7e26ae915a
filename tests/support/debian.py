"""Debian's packages, unpacked into the tests' cache. The machine's own apt state stays as it is."""

import tempfile
from pathlib import Path

from tests.support.tools import cached, run

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def unpacked_packages(name, suite, packages):
    """The folder that holds their files, as / would. Dependencies are not followed."""

    def make(root):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            for each in ("lists/partial", "cache", "none"):
                (folder / each).mkdir(parents=True)
            source = f"deb [signed-by={_KEYRING}] {_mirror()} {suite} main\n"
            (folder / "sources.list").write_text(source)
            settings = {
                "Dir::Etc::SourceList": folder / "sources.list",
                "Dir::Etc::SourceParts": folder / "none",
                "Dir::State::Lists": folder / "lists",
                "Dir::State::status": "/dev/null",
                "Dir::Cache": folder / "cache",
                "Acquire::Languages": "none",
            }
            options = [f"-o{key}={value}" for key, value in settings.items()]
            run("apt-get", "-qq", *options, "update")
            run("apt-get", "-qq", *options, "download", *packages, cwd=folder)
            for package in folder.glob("*.deb"):
                run("dpkg-deb", "--extract", package, root)

    return cached(name, make)


def _mirror():
    """The one that this machine uses for Debian itself, and not for security updates."""
    listed = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
    return next(each for each in listed if "debian" in each and "security" not in each)


def cni_plugins():
    return unpacked_packages("cni", "bookworm", ["containernetworking-plugins"]) / "usr/lib/cni"
