"""SmolLM2-135M-Instruct, a real chat model that two cores can serve."""

import subprocess
import sys
from pathlib import Path

from tests.support.tools import cached

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"

_FILES = [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
]
_DOWNLOAD = """\
import shutil, sys
from huggingface_hub import hf_hub_download
repository, revision, folder, *names = sys.argv[1:]
for name in names:
    shutil.copy(hf_hub_download(repository, name, revision=revision), f"{folder}/{name}")
"""


def model_folder():
    def download(folder):
        folder.mkdir()
        _python_with("huggingface-hub", "-c", _DOWNLOAD, REPOSITORY, REVISION, folder, *_FILES)

    return cached("smollm2", download)


def model_gguf():
    script = Path(__file__).with_name("write_gguf.py")
    return cached("smollm2.gguf", lambda path: _python_with("gguf", script, model_folder(), path))


def damaged_gguf(error):
    """The model with a relative error of `error` in its weights."""
    script = Path(__file__).with_name("damage_gguf.py")
    return cached(
        f"smollm2-damaged-{error}.gguf",
        lambda path: _python_with("gguf", script, model_gguf(), path, str(error)),
    )


def _python_with(package, *arguments):
    uv = [sys.executable, "-m", "uv", "run", "--quiet", "--isolated", "--no-project"]
    subprocess.run([*uv, "--with", package, "python", *arguments], check=True)
