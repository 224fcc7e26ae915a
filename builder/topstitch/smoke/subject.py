"""An image under test."""

from dataclasses import dataclass

from topstitch.engine.client import Engine
from topstitch.oci.platform import Platform


@dataclass(frozen=True)
class Subject:
    engine: Engine
    image_id: str
    platform: Platform
    # How the image's server starts Python; the container resolves it through its own PATH.
    python: str

    @property
    def is_foreign(self) -> bool:
        """Whether it can only run under emulation."""
        host = Platform.parse(f"{self.engine.info['OSType']}/{self.engine.info['Architecture']}")
        return not host.selects(self.platform)
