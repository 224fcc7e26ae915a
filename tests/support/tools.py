"""The real programs and packages that tests use. Run as a module, it installs the programs."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs
import pytest
from filelock import FileLock

CACHE = platformdirs.user_cache_path("topstitch-tests")

# From each program to the Debian package that holds it.
DEBIAN = {
    "busybox": "busybox-static",
    "chromium": "chromium",
    "docker-registry": "docker-registry",
    "haproxy": "haproxy",
    "htpasswd": "apache2-utils",
    "ip": "iproute2",
    "mmdebstrap": "mmdebstrap",
    "newuidmap": "uidmap",
    "quilt": "quilt",
    "runc": "runc",
    "skopeo": "skopeo",
    "slirp4netns": "slirp4netns",
    "ssh": "openssh-client",
    "umoci": "umoci",
}
CONDA = ["actionlint", "cosign", "crane", "docker-compose", "kubernetes-helm", "kustomize", "oras"]


def unavailable(reason):
    """In CI, what cannot be tested is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def tool(name):
    search = os.pathsep.join([str(CACHE / "tools/bin"), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=search) or unavailable(f"{name} is missing; run `make tools`")


def run(program, *arguments, **options):
    """Run a tool that must succeed, and return what it printed."""
    command = [tool(program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}\n{done.stderr}"
    return done.stdout


def cached(name, make):
    """A file or folder that `make(path)` creates once for all test runs."""
    CACHE.mkdir(parents=True, exist_ok=True)
    path, done = CACHE / name, CACHE / f"{name}.done"
    with FileLock(CACHE / f"{name}.lock"):
        if not done.exists():
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            make(path)
            done.touch()
    return path


def conda_environment(name, packages):
    async def create(prefix):
        from rattler import VirtualPackage, install, solve

        records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
        await install(records, prefix, show_progress=False)

    return cached(name, lambda prefix: asyncio.run(create(prefix)))


def wheel(requirement):
    def download(folder):
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--only-binary=:all:", "--dest", folder, requirement], check=True)

    return next(Path(cached(f"wheel-{requirement}", download)).glob("*.whl"))


def offer_pytest(monkeypatch):
    """Let pip find the wheels of pytest, and no others."""
    names = ("pytest", "pluggy", "iniconfig", "packaging", "pygments")
    folders = {str(wheel(name).parent) for name in names}
    monkeypatch.setenv("PIP_FIND_LINKS", " ".join(folders))
    monkeypatch.setenv("PIP_NO_INDEX", "1")


def _install_debian_packages():
    search = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
    missing = [package for name, package in DEBIAN.items() if not shutil.which(name, path=search)]
    if not missing:
        return
    if not shutil.which("apt-get"):
        print(f"Install {', '.join(missing)}; the tests that need them are skipped until then.")
        return
    apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    apt = apt if os.geteuid() == 0 else ["sudo", *apt]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--yes", "--no-install-recommends", *missing], check=True)


if __name__ == "__main__":
    _install_debian_packages()
    conda_environment("tools", CONDA)
