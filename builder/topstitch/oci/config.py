"""An image's config. Unknown fields are kept, and optional ones may be null."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from topstitch.oci.digest import digest_of
from topstitch.oci.manifest import Json, from_json
from topstitch.oci.platform import Platform
from topstitch.oci.shape import CONFIG

# What engines give a container whose image sets no PATH.
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Config:
    """An image's config as its exact bytes, with accessors for its fields."""

    raw: bytes

    @cached_property
    def digest(self) -> str:
        return digest_of(self.raw)

    @cached_property
    def fields(self) -> Json:
        """The config's JSON, parsed and checked for types."""
        return from_json(self.raw, f"image config {self.digest}", CONFIG)

    @property
    def runtime(self) -> Json:
        """The part that shapes containers: Env, Cmd, User and so on."""
        return self.fields.get("config") or {}

    @property
    def platform(self) -> Platform:
        return Platform.from_json(self.fields)

    @property
    def diff_ids(self) -> list[str]:
        """The digests of the uncompressed layers, lowest first."""
        return (self.fields.get("rootfs") or {}).get("diff_ids") or []

    @property
    def env(self) -> dict[str, str]:
        pairs = (entry.partition("=") for entry in self.runtime.get("Env") or [])
        return {name: value for name, _, value in pairs}

    @property
    def labels(self) -> dict[str, str]:
        return self.runtime.get("Labels") or {}

    @property
    def command(self) -> list[str]:
        """The entrypoint followed by the default arguments."""
        return (self.runtime.get("Entrypoint") or []) + (self.runtime.get("Cmd") or [])

    @property
    def user(self) -> str:
        return self.runtime.get("User") or ""

    @property
    def workdir(self) -> str:
        return self.runtime.get("WorkingDir") or "/"

    @property
    def created(self) -> int:
        """Seconds since 1970, or 0 where the image does not say."""
        try:
            created = datetime.fromisoformat(self.fields.get("created") or "")
        except (TypeError, ValueError):
            return 0
        return max(0, int(created.replace(tzinfo=created.tzinfo or UTC).timestamp()))
