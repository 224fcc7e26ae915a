"""Which Debian packages were installed or removed, and the `run` step that does the same."""

import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass, field

from topstitch.files.view import FileView, read_file
from topstitch.python_env.removal import unlinked_parents

_STATUS = "/var/lib/dpkg/status"
# What the packages' own scripts write, which dpkg does not list.
_GENERATED = re.compile(
    r"/var/lib/(?:dpkg|apt|ucf|systemd)(?:/|$)|/etc/(?:alternatives|ssl/certs|rc.\.d)(?:/|$)"
    r"|/usr/share/(?:info/dir|mime)(?:/|$)"
)


@dataclass(frozen=True)
class SystemPackages:
    """The `run` step that repeats changes to Debian packages, and the paths they own."""

    step: str | None = None
    paths: frozenset[str] = field(default_factory=frozenset)

    def owns(self, path: str) -> bool:
        """Whether the `run` step accounts for this path."""
        return self.step is not None and (path in self.paths or bool(_GENERATED.match(path)))


def changed_system_packages(
    before: FileView, after: FileView, paths: Collection[str]
) -> SystemPackages:
    """Compare dpkg's status before and after, and return the step that repeats the change."""
    if _STATUS not in paths:
        return SystemPackages()
    old, new = debian_versions(before), debian_versions(after)
    changed = [name for name in new if old.get(name) != new[name]]
    gone = [name for name in old if name not in new]
    automatic = {
        each.get("Package")
        for each in _paragraphs(after, "/var/lib/apt/extended_states")
        if each.get("Auto-Installed") == "1"
    }
    commands = []
    if gone:
        commands.append(f"apt-get remove -y {shlex.join(gone)}")
    if changed:
        asked = [name for name in changed if name not in automatic] or changed
        commands += ["apt-get update", f"apt-get install -y {shlex.join(asked)}"]
        commands.append("rm -rf /var/lib/apt/lists/*")
    if not commands:
        return SystemPackages()
    owned = _listed(before, {*changed, *gone}) | _listed(after, set(changed))
    for path in paths:
        if (entry := after.entry(path)) and entry.link.startswith("/etc/alternatives/"):
            owned.add(path)
    return SystemPackages(" && ".join(commands), frozenset(owned))


def debian_versions(files: FileView) -> dict[str, str]:
    """The version of each installed Debian package."""
    return {
        each["Package"]: each.get("Version", "")
        for each in _paragraphs(files, _STATUS)
        if "Package" in each and each.get("Status", "").endswith(" installed")
    }


def _paragraphs(files: FileView, path: str) -> list[dict[str, str]]:
    """Parse a Debian control file of the image into one mapping for each paragraph."""
    text = (read_file(files, path) or b"").decode(errors="replace")
    return [dict(re.findall(r"(?m)^([\w-]+): (.*)", each)) for each in text.split("\n\n")]


def _listed(files: FileView, packages: Collection[str]) -> set[str]:
    """The paths that dpkg lists for these packages, with links in their folders resolved."""
    folder, listed = "/var/lib/dpkg/info", set[str]()
    for name in files.names(folder):
        if name.endswith(".list") and name.removesuffix(".list").partition(":")[0] in packages:
            text = (read_file(files, f"{folder}/{name}") or b"").decode(errors="surrogateescape")
            listed.update(unlinked_parents(files, line) for line in text.splitlines())
    return listed
