"""Files that a build or a running server leaves behind, and that no patch should hold."""

import re
from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Omission:
    """Something that the recipe does not hold."""

    name: str  # A path, or a setting.
    reason: str


BYTECODE = "bytecode"
LEFTOVER = "backup or reject"
CACHE = "cache"
CREDENTIALS = "may hold credentials"

_HOME = r"^(?:/root|/home/[^/]+)?"
# What a pattern matches is listed in place of the files below it. The first match decides.
_PATTERNS = {
    CREDENTIALS: (
        r".*/\.(?:netrc|git-credentials|pypirc|npmrc|pgpass|env(?:\.(?!example|sample)\w+)?)$",
        _HOME + r"/\.(?:ssh|aws|gnupg|kube|docker|huggingface|config/(?:gcloud|gh))(?=/|$)",
    ),
    "temporary": (r"^/(?:var/)?(?:tmp|run)/[^/]+",),
    CACHE: (
        r".*?/\.(?:cache|triton|nv|ccache|npm|tilelang|deep_gemm|\w+_cache)(?=/|$)",
        r"^/var/(?:cache|lib/apt/lists)/[^/]+",
        r"^/opt/[^/]*conda[^/]*/pkgs(?=/|$)",
        r"^/etc/ld\.so\.cache$",
        _HOME + r"/\.(?:config/vllm|cargo/registry)(?=/|$)",
    ),
    BYTECODE: (r".*/__pycache__(?:/.*)?$",),
    "log": (
        r"^/var/log/[^/]+",
        r".*(?:\.log(?:\.\d+)?|/nohup\.out|/\.\w+_history|/\.(?:lesshst|viminfo|wget-hsts))$",
    ),
    LEFTOVER: (r".*(?:\.(?:orig|rej|bak)|~|/\.[^/]*\.sw[a-p]|\.swp|/\.DS_Store|/Thumbs\.db)$",),
    "version control": (r".*?/\.(?:git|pc)(?=/|$)",),
    "made by the container engine": (
        r"^/(?:dev|proc|sys)/[^/]+",
        r"^/(?:\.dockerenv|\.topstitch|etc/(?:hosts|hostname|resolv\.conf|mtab))(?=/|$)",
    ),
}
_COMPILED = {reason: re.compile("|".join(each), re.DOTALL) for reason, each in _PATTERNS.items()}
# NVIDIA's toolkit puts the host's driver into each container that is given a GPU.
_DRIVER = re.compile(
    r"/usr/lib(?:64|/\w+-linux-gnu)/(?:\w+/)*lib(?:nvidia-|cuda\.|cudadebugger|nvcuvid|nvoptix|\w+_nvidia)"
    r"|/usr/bin/(?:nvidia-|nv-fabricmanager)|(?:/usr)?/lib/firmware/nvidia"
    r"|/etc/ld\.so\.conf\.d/.*(?:nvcr|compat)|/(?:etc|usr/share)/(?:vulkan|glvnd|egl|nvidia|X11)/.*nv"
)


def noise(path: str) -> Omission | None:
    """Why a path belongs in no patch, judged by its name alone."""
    for reason, pattern in _COMPILED.items():
        if found := pattern.match(path):
            return Omission(found[0], reason)
    return None


def container_noise(path: str) -> Omission | None:
    return Omission(path, "the host's GPU driver") if _DRIVER.match(path) else noise(path)
