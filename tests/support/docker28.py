"""A current Docker Engine, with the containerd image store, BuildKit and CDI.

with running_docker28(folder) as engine, engine.entered():
    engine.docker("buildx", "build", "--push", "-t", f"{engine.registry.host}/app", ".")
"""

import json
import os
from contextlib import contextmanager

from tests.support.debian import unpacked_packages
from tests.support.engines import private_engine
from tests.support.namespaces import private_namespaces

_BUILDX = "usr/libexec/docker/cli-plugins/docker-buildx"


@contextmanager
def running_docker28(folder):
    """Its images and logs go in `folder`, whose path must be short enough for a socket."""
    # With the machine's own runc, since that of Debian unstable needs a newer C library.
    root = unpacked_packages("docker-28", "sid", ["docker.io", "containerd", "docker-buildx"])
    host = f"unix://{folder}/docker.sock"
    environment = {"DOCKER_HOST": host, "DOCKER_CONFIG": str(folder / "client")}
    with (
        private_namespaces(folder, ["/run", "/opt", "/etc/docker"]) as namespaces,
        private_engine(namespaces, environment) as engine,
    ):
        (folder / "client/cli-plugins").mkdir(parents=True)
        (folder / "client/cli-plugins/docker-buildx").symlink_to(root / _BUILDX)
        settings = {
            "features": {"containerd-snapshotter": True},
            "hosts": [host],
            "data-root": str(folder / "data"),
            "cgroup-parent": "/topstitch-docker",
            "iptables": False,
            "ip6tables": False,
        }
        (folder / "daemon.json").write_text(json.dumps(settings))
        programs = [root / "usr/sbin", root / "usr/bin", next(root.rglob("docker-proxy")).parent]
        path = os.pathsep.join(map(str, [*programs, os.environ["PATH"], "/usr/sbin"]))
        namespaces.start(root / "usr/sbin/dockerd", "--config-file=daemon.json", env={"PATH": path})
        namespaces.wait_until(engine.answers, "Docker")
        yield engine
