"""A base as vendors make it: Debian, then real PyTorch and Triton, then real vLLM; no bytecode."""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.images import OCI, TestLayout
from tests.support.tools import cached, tool

VERSION = "0.27.1"
SITE = "/opt/venv/lib/python3.11/site-packages"
CONFIG = {
    "Env": ["PATH=/opt/venv/bin:/usr/local/bin:/usr/bin:/bin", "VIRTUAL_ENV=/opt/venv"],
    "WorkingDir": "/vllm-workspace",
    "Entrypoint": ["vllm", "serve"],
}

_SCRIPT = """\
#!/opt/venv/bin/python3
import sys
from vllm.entrypoints.cli.main import main
if __name__ == "__main__":
    sys.exit(main())
"""
# Two gigabytes of compilers and libraries that are loaded only once there is a GPU.
_LEFT_OUT = [
    *("*.a", "*.bc", "*.alt.so*", "*/nvidia/bin/*", "*/cu13/bin/*", "*/cu13/nvvm/*"),
    *("libcudnn_*", "libcusolverMg*", "libnvvm*", "libnvperf*", "libtorch_cuda_linalg*"),
    *("_cutlass_ir.cu12*", "*/nvidia_cutlass_dsl/cu12/*", "*/tokenspeed_triton/*.so"),
    *("_vllm_fa?_C*", "*_stable_libtorch*.so", "vllm-rs"),
]


def vllm_base():
    """The folder of an OCI layout with the tag VERSION. It is shared, so write nothing there.

    The layers are not compressed, which would take longer than all the rest.
    """
    return cached(f"vllm-base-{VERSION}", _write_layout)


def _write_layout(folder):
    layout = TestLayout(folder)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        lower, upper = Path(name, "lower"), Path(name, "upper")
        install(lower, upper)
        layers = [
            _stored(layout, debian_command()),
            _stored(layout, [*tar_command(), "-C", lower, "opt"]),
            _stored(layout, [*tar_command(), "-C", upper, "opt", "vllm-workspace"]),
        ]
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": CONFIG,
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": OCI["manifest"],
        "config": layout.put(OCI["config"], config),
        "layers": layers,
    }
    layout.tag(layout.put(OCI["manifest"], manifest), VERSION)


def debian_command():
    """A command that prints the lowest layer: Debian, with an empty virtual environment."""
    packages = ["--variant=essential", "--include=python3,python3-venv,libstdc++6"]
    venv = '--customize-hook=chroot "$1" python3 -m venv --without-pip /opt/venv'
    return [tool("mmdebstrap"), "--quiet", *packages, venv, "bookworm", "-"]


def tar_command():
    """The start of a command that prints installed files as a layer."""
    tar = [tool("tar"), "--create", "--hard-dereference", "--sort=name", "--owner=0", "--group=0"]
    return [*tar, *(f"--exclude={each}" for each in _LEFT_OUT)]


def install(lower, upper):
    """Put vLLM's dependencies under one root, and vLLM under another, which may be the same."""
    uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python-version=3.11"]
    subprocess.run([*uv, f"--target={lower}{SITE}", f"vllm=={VERSION}"], check=True)
    (upper / SITE[1:]).mkdir(parents=True, exist_ok=True)
    for name in ("vllm", f"vllm-{VERSION}.dist-info"):
        (lower / SITE[1:] / name).rename(upper / SITE[1:] / name)
    (upper / "vllm-workspace").mkdir()
    (upper / "opt/venv/bin").mkdir()
    (upper / "opt/venv/bin/vllm").write_text(_SCRIPT)
    (upper / "opt/venv/bin/vllm").chmod(0o755)


def _stored(layout, write_tar):
    """Store what a command prints as a layer, and return its descriptor."""
    partial, hashed = layout.path / "layer.tar", hashlib.sha256()
    with subprocess.Popen(write_tar, stdout=subprocess.PIPE) as tar, partial.open("wb") as file:
        while chunk := tar.stdout.read(1 << 20):
            hashed.update(chunk)
            file.write(chunk)
    assert tar.returncode == 0, f"{write_tar} failed"
    digest = f"sha256:{hashed.hexdigest()}"
    size = partial.rename(layout.blob_path(digest)).stat().st_size
    return {"mediaType": OCI["plain"], "digest": digest, "size": size}
