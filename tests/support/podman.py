"""Debian's Podman, behind its Docker-compatible socket."""

from contextlib import contextmanager

from tests.support.debian import cni_plugins, unpacked_packages
from tests.support.engines import private_engine
from tests.support.namespaces import private_namespaces

_SETTINGS = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
cgroup_manager = "cgroupfs"
conmon_path = ["{root}/usr/bin/conmon"]
conmon_env_vars = ["PATH=/usr/sbin:/usr/bin:/sbin:/bin", "LD_LIBRARY_PATH={libraries}"]
events_logger = "file"
runtime = "runc"
[network]
cni_plugin_dirs = ["{plugins}"]
network_config_dir = "/run/networks"
"""


@contextmanager
def running_podman(folder):
    """Its images and logs go in `folder`, whose path must be short enough for a socket."""
    # Its other libraries and its policy.json come with skopeo.
    root = unpacked_packages("podman", "bookworm", ["podman", "conmon", "libsubid4"])
    libraries = next(root.rglob("libsubid.so.4")).parent
    settings = _SETTINGS.format(root=root, libraries=libraries, plugins=cni_plugins())
    host = f"unix://{folder}/podman.sock"
    with (
        private_namespaces(folder, ["/run", "/dev/shm", "/var/lib"]) as namespaces,
        private_engine(namespaces, {"DOCKER_HOST": host}) as engine,
    ):
        (folder / "containers.conf").write_text(settings)
        registries = f'[[registry]]\nlocation = "{engine.registry.host}"\ninsecure = true\n'
        (folder / "registries.conf").write_text(registries)
        namespaces.start(
            root / "usr/bin/podman",
            *(f"--root={folder}/data", "--storage-driver=overlay"),
            *("system", "service", "--time=0", host),
            env={
                "CONTAINERS_CONF": str(folder / "containers.conf"),
                "CONTAINERS_REGISTRIES_CONF": str(folder / "registries.conf"),
                "LD_LIBRARY_PATH": str(libraries),
            },
        )
        namespaces.wait_until(engine.answers, "Podman")
        yield engine
