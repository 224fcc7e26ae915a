"""A container spec as the config.json of an OCI runtime, with Docker's defaults."""

import os
import resource
from pathlib import Path

from topstitch.container import CannotRunError, CannotStartError, ContainerSpec
from topstitch.oci.config import DEFAULT_PATH, Config
from topstitch.oci.manifest import Json
from topstitch.runners.streamed.host_access import bind, device_rules, host_mounts
from topstitch.runners.streamed.seccomp import seccomp_profile
from topstitch.runners.streamed.users import ContainerUser

ROOT = "root"
NETWORK_NAMESPACE = "net"
NETWORK_FILES = ("hostname", "hosts", "resolv.conf")
_CAPABILITIES = (
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD"),
    *("NET_BIND_SERVICE", "NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)
_MASKED = (
    *("/proc/acpi", "/proc/asound", "/proc/kcore", "/proc/keys", "/proc/latency_stats"),
    *("/proc/sched_debug", "/proc/scsi", "/proc/timer_list", "/proc/timer_stats"),
    *("/proc/interrupts", "/sys/devices/virtual/powercap", "/sys/firmware"),
)
_READ_ONLY = ("/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger")
_UNITS = {"b": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
_UNLIMITED = (1 << 64) - 1
_NO_SECCOMP = "seccomp=unconfined"
# No AppArmor or SELinux profile is applied here in the first place.
_ALREADY_SO = ("apparmor=unconfined", "label=disable")
_NO_NEW_PRIVILEGES = ("no-new-privileges", "no-new-privileges=true")
USE_DOCKER = "use --runner docker"


def runtime_config(
    spec: ContainerSpec,
    image: Config,
    user: ContainerUser,
    bundle: Path,
    *,
    online: bool,
    rootless: bool,
) -> Json:
    """Build the config.json for a container.

    With `online`, the container joins the network namespace that is mounted in `bundle`.
    """
    kinds = ["pid", "mount", "uts", "cgroup", *([] if spec.ipc == "host" else ["ipc"])]
    network = {"type": "network", **({"path": str(bundle / NETWORK_NAMESPACE)} if online else {})}
    linux: Json = {
        "namespaces": [*({"type": kind} for kind in kinds), network],
        "maskedPaths": _MASKED,
        "readonlyPaths": _READ_ONLY,
        "sysctl": {"net.ipv4.ip_unprivileged_port_start": "0"},
    }
    if _NO_SECCOMP not in _security_options(spec):
        linux["seccomp"] = seccomp_profile({*_CAPABILITIES, *spec.cap_add})
    if not rootless:
        linux["resources"] = {"devices": device_rules(spec)}
    return {
        "ociVersion": "1.0.2",
        "root": {"path": ROOT},
        "hostname": bundle.name,
        "process": _process(spec, image, user, bundle.name),
        "mounts": [
            *_system_mounts(spec),
            *(bind(str(bundle / name), f"/etc/{name}") for name in NETWORK_FILES),
            *host_mounts(spec),
        ],
        "linux": linux,
    }


def _process(spec: ContainerSpec, image: Config, user: ContainerUser, hostname: str) -> Json:
    """The config's `process` section. Raises for privileges that this runner cannot give."""
    if spec.privileged or "ALL" in spec.cap_add:
        raise CannotRunError(f"the streamed runner starts no privileged container; {USE_DOCKER}")
    options, known = _security_options(spec), (_NO_SECCOMP, *_ALREADY_SO, *_NO_NEW_PRIVILEGES)
    if other := [each for each in options if each not in known]:
        name = other[0].partition("=")[0]
        raise CannotRunError(f"the streamed runner cannot set the option {name}; {USE_DOCKER}")
    env = {"PATH": DEFAULT_PATH, "HOSTNAME": hostname, **image.env, **spec.env, **spec.secrets}
    capabilities = [f"CAP_{name}" for name in dict.fromkeys([*_CAPABILITIES, *spec.cap_add])]
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    limits = {"nofile": (most_files, most_files), **spec.ulimits}
    return {
        "args": _command(spec, image),
        "env": [f"{name}={value}" for name, value in env.items()],
        "cwd": os.path.join("/", spec.workdir or image.workdir),
        "user": {"uid": user.uid, "gid": user.gid, "additionalGids": user.groups},
        "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
        "noNewPrivileges": any(option in _NO_NEW_PRIVILEGES for option in options),
        "rlimits": [
            {"type": f"RLIMIT_{name.upper()}", "soft": soft & _UNLIMITED, "hard": hard & _UNLIMITED}
            for name, (soft, hard) in limits.items()
        ],
    }


def _security_options(spec: ContainerSpec) -> list[str]:
    """Return a spec's `security_opt` entries in the form NAME=VALUE."""
    return [option.replace(":", "=", 1) for option in spec.security_opt]


def _command(spec: ContainerSpec, image: Config) -> list[str]:
    """Combine a spec's and an image's entrypoint and arguments, as Docker does."""
    if spec.entrypoint is None:
        arguments = spec.args or image.runtime.get("Cmd") or []
        command = [*(image.runtime.get("Entrypoint") or []), *arguments]
    else:
        command = [*spec.entrypoint, *(spec.args or ())]
    if not command:
        raise CannotStartError("no command specified")
    return command


def _system_mounts(spec: ContainerSpec) -> list[Json]:
    """Return the runtime config's mounts for /proc, /dev and the like."""

    def mount(kind: str, target: str, options: str) -> Json:
        """Return one entry of the runtime config's `mounts`."""
        return {"type": kind, "source": kind, "destination": target, "options": options.split()}

    inert, size = "nosuid noexec nodev", spec.shm or "64m"
    shm_bytes = int(float(size[:-1]) * _UNITS[size[-1]])
    own_shm = mount("tmpfs", "/dev/shm", f"{inert} mode=1777 size={shm_bytes}")
    return [
        mount("proc", "/proc", inert),
        mount("tmpfs", "/dev", "nosuid strictatime mode=755 size=65536k"),
        mount("devpts", "/dev/pts", "nosuid noexec newinstance ptmxmode=0666 mode=0620 gid=5"),
        mount("sysfs", "/sys", f"{inert} ro"),
        mount("cgroup", "/sys/fs/cgroup", f"{inert} ro"),
        *(
            [bind("/dev/shm", "/dev/shm")]
            if spec.ipc == "host"
            else [own_shm, mount("mqueue", "/dev/mqueue", inert)]
        ),
    ]
