"""An image under test."""

from dataclasses import dataclass

from topstitch.oci.platform import Platform
from topstitch.runners.docker.client import Engine


@dataclass(frozen=True)
class Subject:
    engine: Engine
    image_id: str
    platform: Platform
    # How the image's server starts Python; the container resolves it through its own PATH.
    python: str

    @property
    def is_foreign(self) -> bool:
        return is_foreign(self.engine, self.platform)


def is_foreign(engine: Engine, platform: Platform) -> bool:
    """Whether the daemon can run that platform only under emulation."""
    host = Platform.parse(f"{engine.info['OSType']}/{engine.info['Architecture']}")
    return not host.selects(platform)
