"""An unpatched vLLM base image, as an OCI layout: Debian, the environment and a small model."""

import hashlib
import subprocess

from benchmarks.serving_vllm.environment import QUIET, SITE, VERSION, vllm_environment
from tests.support.images import OCI, TestLayout
from tests.support.small_model import model_folder
from tests.support.tools import cached, run

VLLM = ["python3", "-m", "vllm.entrypoints.cli.main"]

# The compiler, and the wheel's kernels for GPUs.
_LEFT_OUT = [
    "./x86_64-conda-linux-gnu",
    "./libexec/gcc",
    "./lib/gcc",
    "./include",
    "./lib/*.a",
    f"./{SITE}/vllm/_*_stable_libtorch*.so",
    f"./{SITE}/vllm/_flashmla*.so",
    f"./{SITE}/vllm/vllm_flash_attn/*.so",
]
_ENV = {
    "PATH": "/opt/vllm/bin:/usr/bin:/bin",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCH_COMPILE_DISABLE": "1",
    **QUIET,
}


def vllm_base():
    return cached("vllm-cpu-base", _write_layout)


def _write_layout(folder):
    prefix, model = vllm_environment(), model_folder()
    layout, tar = TestLayout(folder), folder / "layer.tar"
    run("mmdebstrap", "--quiet", "--variant=essential", "bookworm", tar)
    layers = [_stored(layout, tar)]
    for source, place, left_out in ((prefix, "opt/vllm", _LEFT_OUT), (model, "model", [])):
        # The S keeps symbolic links' targets as they are.
        options = [f"--transform=s,^\\.,{place},S", *(f"--exclude={each}" for each in left_out)]
        subprocess.run(["tar", "-cf", tar, "-C", source, *options, "."], check=True)
        layers.append(_stored(layout, tar))
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {
            "Env": [f"{name}={value}" for name, value in _ENV.items()],
            "Entrypoint": [*VLLM, "serve"],
        },
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": OCI["manifest"],
        "config": layout.put(OCI["config"], config),
        "layers": layers,
    }
    layout.tag(layout.put(OCI["manifest"], manifest), VERSION)


def _stored(layout, tar):
    with tar.open("rb") as file:
        digest = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
    size = tar.rename(layout.blob_path(digest)).stat().st_size
    return {"mediaType": OCI["plain"], "digest": digest, "size": size}
