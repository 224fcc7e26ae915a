"""What differs between two bases, of the things that decide where and how a server runs."""

import re
import shlex
from collections.abc import Collection

from packaging.utils import canonicalize_name

from topstitch.authoring.bump.results import BaseChange
from topstitch.bases.reader import BaseReader
from topstitch.files.view import FileView, read_file
from topstitch.oci.image import Image
from topstitch.plan.patching import without_packages
from topstitch.plan.plan import Plan
from topstitch.python_env.installed import installed_versions

_MAIN_PACKAGES = {
    *("vllm", "sglang", "sgl-kernel", "sglang-kernel", "tensorrt-llm", "lmcache", "transformers"),
    *("torch", "triton", "pytorch-triton-xpu", "pytorch-triton-rocm", "triton-xpu", "xformers"),
    *("flashinfer-python", "flash-attn", "intel-extension-for-pytorch", "vllm-xpu-kernels"),
    *("oneccl", "aiter", "amd-aiter", "nvidia-nccl-cu12", "nvidia-nccl-cu13", "numpy", "ray"),
}


def base_changes(old: Image, plan: Plan, reader: BaseReader, files: bool) -> tuple[BaseChange, ...]:
    """List what differs between an old base and the plan's: CUDA, entrypoint, packages and so on.

    Without `files`, only the configs are compared, and no layer is read.
    """
    images = plan.base.images.images
    new = next((each for each in images if each.platform == old.platform), images[0])
    names = (target.name.partition("/")[0] for each in plan.platforms for target in each.targets)
    wanted = _MAIN_PACKAGES | set(map(canonicalize_name, names))
    before, after = (
        _of_config(image) | (_of_files(image, reader.files(image), plan, wanted) if files else {})
        for image in (old, new)
    )
    return tuple(
        BaseChange(what, before.get(what) or None, after.get(what) or None)
        for what in {**before, **after}
        if before.get(what, "") != after.get(what, "")
    )


def _of_config(image: Image) -> dict[str, str]:
    """The facts to compare that an image's config holds, by their labels in the report."""
    config, env = image.config, image.config.env
    return {
        "CUDA": env.get("CUDA_VERSION", ""),
        # The rest of it lists exceptions for data centre cards.
        "NVIDIA driver": env.get("NVIDIA_REQUIRE_CUDA", "").partition(" ")[0],
        "ROCm": env.get("ROCM_VERSION", ""),
        "entrypoint": shlex.join(config.runtime.get("Entrypoint") or ()),
        "command": shlex.join(config.runtime.get("Cmd") or ()),
        "user": config.user or "root",
        "working folder": config.workdir,
    }


def _of_files(image: Image, files: FileView, plan: Plan, wanted: Collection[str]) -> dict[str, str]:
    """The versions of Python, ROCm and the `wanted` distributions, read from an image's files."""
    python = without_packages(plan.recipe, image, files).python
    versions = installed_versions(files, python)
    facts = {"Python": python.interpreter.version if python.interpreter else ""}
    rocm = read_file(files, "/opt/rocm/.info/version") or b""
    if found := re.match(rb"[\d.]+", rocm):
        facts["ROCm"] = found[0].decode()
    return facts | {name: versions[name] for name in sorted(versions) if name in wanted}
