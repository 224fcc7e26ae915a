"""The folders and devices of this machine that a container is given."""

import os
from collections.abc import Iterator
from pathlib import Path

from topstitch.container import CannotRunError, ContainerSpec, is_cdi_name
from topstitch.oci.manifest import Json


def bind(source: str, target: str, *, read_only: bool = False) -> Json:
    """A bind mount, as an entry of an OCI runtime config's `mounts`."""
    options = ["rbind", "rprivate", "ro" if read_only else "rw"]
    return {"type": "bind", "source": source, "destination": target, "options": options}


def host_mounts(spec: ContainerSpec) -> list[Json]:
    """The bind mounts for a spec's devices and volumes.

    Raises CannotRunError for one that this runner or this machine cannot provide.
    """
    mounts = [bind(str(node), str(target)) for node, target, _ in _devices(spec)]
    # Outer folders first, or they would cover the inner ones.
    for volume in sorted(spec.volumes, key=lambda each: len(Path(each.target).parts)):
        if volume.is_named:
            raise CannotRunError(
                f"the streamed runner has no named volumes, such as {volume.source}; "
                "mount a folder, or use --runner docker"
            )
        if not os.path.exists(volume.source):
            raise CannotRunError(f"bind source path does not exist: {volume.source}")
        mounts.append(bind(volume.source, volume.target, read_only=volume.read_only))
    return mounts


def device_rules(spec: ContainerSpec) -> list[Json]:
    """The cgroup rules that allow only the spec's devices.

    The runtime adds the usual ones, such as /dev/null.
    """
    rules: list[Json] = [{"allow": False, "access": "rwm"}]
    for node, _, access in _devices(spec):
        number, kind = node.stat().st_rdev, "c" if node.is_char_device() else "b"
        numbers = {"major": os.major(number), "minor": os.minor(number)}
        rules.append({"allow": True, "type": kind, **numbers, "access": access})
    return rules


def _devices(spec: ContainerSpec) -> Iterator[tuple[Path, Path, str]]:
    """Each device node, its path in the container, and the access to it."""
    if spec.gpus or any(map(is_cdi_name, spec.devices)):
        raise CannotRunError(
            "the streamed runner cannot inject a GPU's driver; use --runner docker or kubernetes"
        )
    for device in spec.devices:
        path, target, access, *_ = [*device.split(":"), "", ""]
        source = Path(path)
        found = [source, *sorted(source.rglob("*"))]
        nodes = [each for each in found if each.is_char_device() or each.is_block_device()]
        if not nodes:
            raise CannotRunError(f"this machine has no device {path}")
        for node in nodes:
            yield node, Path(target or path, node.relative_to(source)), access or "rwm"
