"""Patches to real vLLM, on real PyTorch and Triton, through the findings and the whole gate."""

import pytest

from tests.support.project import image_files
from tests.support.vllm_base import SITE, VERSION, vllm_base

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("vllm")]

MODULE = "vllm/v1/sample/scaling.py"
# vLLM's placeholder for Triton refuses the constant, and the launch takes an option of Triton's.
KERNEL = """\
from vllm.triton_utils import tl, triton

STRIDE = tl.constexpr(1 << 32)


@triton.jit
def _double(values, BLOCK: tl.constexpr):
    places = values + tl.arange(0, BLOCK)
    tl.store(places, tl.load(places) * 2)


def double(values):
    _double[(1,)](values, BLOCK=128, num_warps=8)
"""
# Every name is there, and this imports when the sampler's module is not the one that asks.
CYCLE = "from vllm.v1.sample.sampler import Sampler\n"


def test_a_kernel_is_published_and_an_import_cycle_is_stopped(project, streamed):
    # Streamed, because loading the base into Docker takes longer than all the rest.
    use = {
        "file": "vllm/v1/sample/sampler.py",
        "replace": "import torch.nn as nn",
        "with": "import torch.nn as nn\n\nimport vllm.v1.sample.scaling",
    }
    patch = project.patch("kernel", {"file": MODULE, "add": "scaling.py"}, use)
    project.recipe(patch, base=f"oci:{vllm_base()}:{VERSION}")
    project.write("patches/kernel/scaling.py", KERNEL)

    published = project.run("publish").result

    (test,) = published["tests"]
    assert (test["outcome"], published["patches"][0]["findings"]) == ("passed", [])
    patched, server = test["reason"].splitlines()
    assert patched == "imported vllm.v1.sample.scaling, vllm.v1.sample.sampler"
    assert server.startswith("imported the entry /opt/venv/bin/vllm, vllm, vllm.entrypoints.openai")
    files = image_files(f"oci:{project.folder}/out@{published['digest']}")
    assert files.read(f"{SITE}/{MODULE}") == KERNEL.encode()

    lock = project.lock.read_text()
    project.write("patches/kernel/scaling.py", CYCLE + KERNEL)

    refused = project.run("publish", expect=1).result

    (test,) = refused["tests"]
    assert "cannot import name 'Sampler' from partially initialized module" in test["reason"]
    assert (refused["published"], project.lock.read_text()) == (False, lock)
