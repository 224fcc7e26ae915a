"""Files that a build or a running server leaves behind, and that no patch should hold."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from topstitch.files.view import FileView, Kind, ancestors
from topstitch.importing.changes.omissions import Omission

BYTECODE = "bytecode"
LEFTOVER = "backup or reject"
CACHE = "cache"
CREDENTIALS = "it may hold credentials; mount it in a profile, or let it in with --include"
DRIVER = "the host's GPU driver"
_TEMPORARY, _LOG, _ENGINE = "temporary", "log", "made by the container engine"

_HOME = r"^(?:/root|/home/[^/]+)?"
# The text that a pattern matches is reported in place of the files below it. The first pattern that
# matches decides.
_PATTERNS = {
    CREDENTIALS: (
        r".*/\.(?:netrc|git-credentials|pypirc|npmrc|pgpass|s3cfg|boto|vault-token|htpasswd)$",
        r".*/(?:\.env(?:\.(?!example|sample)\w+)?|id_(?:rsa|dsa|ecdsa|ed25519))$",
        r".*/(?:huggingface/(?:token|stored_tokens)|[^/]+\.(?:p12|pfx|jks|keytab))$",
        _HOME + r"/\.(?:ssh|aws|azure|gnupg|kube|docker|huggingface|config/(?:gcloud|gh))(?=/|$)",
    ),
    CACHE: (
        r"^/tmp/torchinductor_[^/]+",
        r".*?/\.(?:cache|triton|nv|ccache|npm|tilelang|deep_gemm|\w+_cache)(?=/|$)",
        r"^/var/(?:cache|lib/apt/lists)/[^/]+",
        r"^/opt/[^/]*conda[^/]*/pkgs(?=/|$)",
        _HOME + r"/\.(?:config/vllm|cargo/registry)(?=/|$)",
    ),
    _TEMPORARY: (r"^/(?:var/)?(?:tmp|run)/[^/]+",),
    BYTECODE: (r".*/__pycache__(?:/.*)?$",),
    _LOG: (
        r"^/var/log/[^/]+",
        r".*(?:\.log(?:\.\d+)?|/nohup\.out|/\.\w+_history|/\.(?:lesshst|viminfo|wget-hsts))$",
    ),
    LEFTOVER: (r".*(?:\.(?:orig|rej|bak)|~|/\.[^/]*\.sw[a-p]|\.swp|/\.DS_Store|/Thumbs\.db)$",),
    "version control": (r".*?/\.(?:git|pc)(?=/|$)",),
    _ENGINE: (
        r"^/(?:dev|proc|sys)/[^/]+",
        r"^/(?:\.dockerenv|\.topstitch|etc/(?:hosts|hostname|resolv\.conf|mtab))(?=/|$)",
    ),
}
_COMPILED = {reason: re.compile("|".join(each), re.DOTALL) for reason, each in _PATTERNS.items()}
# Nothing that the server runs comes from these caches.
INSTALLERS_CACHE = re.compile(
    r"/var/(?:cache|lib/apt)/|/opt/[^/]*conda[^/]*/pkgs|.*/\.(?:npm|ccache|cargo|config/vllm)(?:/|$)"
    r"|.*/\.cache/(?:pip|uv|ccache|sccache|yarn|pypoetry)(?:/|$)"
)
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


def is_driver_file(path: str) -> bool:
    """Whether a path is one that a GPU's driver puts into a container."""
    return _DRIVER.match(path) is not None


def is_matched(path: str, globs: Iterable[str]) -> bool:
    """Whether a glob matches the path or a folder above it. A relative glob matches its end."""
    patterns = [(each if each.startswith("/") else f"*/{each}").rstrip("/") for each in globs]
    return any(fnmatchcase(each, p) for p in patterns for each in (*ancestors(path), path))


@dataclass(frozen=True)
class NoiseFilter:
    """Decides which changes are noise, sparing `--include` and code that the server loads."""

    include: Sequence[str] = ()  # Globs that the user lets in.
    code_paths: Sequence[str] = ()  # Files and folders that the server is told to run code from.

    def always(self, path: str) -> Omission | None:
        """Why a path is noise even if the base has it: it is bytecode or the engine's. Or None."""
        found = self.of_new(path)
        return found if found and found.reason in (BYTECODE, _ENGINE) else None

    def of_new(self, path: str) -> Omission | None:
        """Why a path that the base lacks is noise, or None."""
        found = noise(path)
        if found is None or is_matched(path, self.include):
            return None
        for code in self.code_paths if found.reason in (CACHE, _TEMPORARY) else ():
            if len(code) >= len(found.name) and f"{path}/".startswith(f"{code}/"):
                inner = noise(f"/code{path.removeprefix(code)}")
                return inner and Omission(path, inner.reason)
        return found

    def of_change(self, before: FileView, after: FileView, path: str) -> Omission | None:
        """Why the change at a path is noise, or None if the change must be kept.

        Deleting a file of the base is kept, and so is rewriting a compiled kernel in the base's
        caches. Leaving either out would bring the old file back.
        """
        found = self.of_new(path)
        if found is None or self.always(path):
            return found
        new = after.entry(path)
        is_compiled = found.reason == CACHE and not INSTALLERS_CACHE.match(path)
        is_checked = new is None or (is_compiled and new.kind is not Kind.FOLDER)
        return None if is_checked and before.entry(path) else found


def is_prepared_folder(files: FileView, path: str) -> bool:
    """Whether a build made this cache, log or temporary folder for the server to write to."""
    found = noise(path)
    if not found or found.reason not in (CACHE, _TEMPORARY, _LOG):
        return False
    entry = files.entry(path)
    if entry is None or entry.kind is not Kind.FOLDER:
        return False
    is_top, is_empty = path == found.name, not files.names(path)
    is_for_others = (entry.uid, entry.gid) != (0, 0) or bool(entry.mode & 0o022)
    return (is_top and is_empty) or (is_for_others and (is_top or is_empty))
