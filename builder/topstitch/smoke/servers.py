"""Start an image's own server under a profile."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path

from topstitch.container import (
    FILES_FOLDER,
    CannotRunError,
    Container,
    ContainerSpec,
    ExecResult,
    Placement,
    Volume,
)
from topstitch.recipe.profile_model import Mount, Profile
from topstitch.secrets import masked
from topstitch.serving.checks.probe import NotReadyError, wait_until_ready
from topstitch.serving.client.endpoint import Endpoint
from topstitch.smoke.staging import StagedImage

# A cache in the image or in a mount would replay graphs and kernels from before the patch.
_COMPILE_CACHES = {
    "VLLM_CACHE_ROOT": "vllm-cache",
    "SGLANG_CACHE_DIR": "sglang-cache",
    "TORCHINDUCTOR_CACHE_DIR": "inductor-cache",
    "TRITON_CACHE_DIR": "triton-cache",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer-cache",
    "DG_JIT_CACHE_DIR": "deep-gemm-cache",
    "TILELANG_CACHE_DIR": "tilelang-cache",
    "TORCH_EXTENSIONS_DIR": "extensions-cache",
}
_COMPILATION_FLAG = re.compile(r"(?<![\w-])(?:--compilation[-_]config|-cc|-O)")
_CACHE_FLAG = rf"{_COMPILATION_FLAG.pattern}\.cache_dir"
_CACHE_VALUE = re.compile(rf"""({_CACHE_FLAG}[= ]|["']cache_dir\\?["']\s*:\s*\\?["'])[^\s"'\\]+""")
_STOP_SECONDS = 10


class Server:
    """An image's server in a container, which can be started, stopped and started again."""

    def __init__(self, container: Container, profile: Profile, route: ExitStack):
        self._container = container
        self._profile = profile
        self._secrets = secrets_of(profile)
        self._route = route

    def start(self, request_timeout: float) -> tuple[Endpoint, float]:
        """Start the server and wait until it is ready. Returns its endpoint and start-up time."""
        self._container.start()
        # The clock starts here, so that a cluster's time to place the pod and pull does not count.
        profile, started = self._profile, time.monotonic()
        url = self._route.enter_context(self._container.reach())
        if url is None:
            reason = self.exit_message(1) or f"port {profile.port} was not published"
            raise NotReadyError(f"{reason} before it was ready", "See its log.")
        key = self._secrets.get(profile.api_key or "")
        endpoint = Endpoint(url, profile.model, key, request_timeout, tuple(self._secrets.values()))
        wait_until_ready(
            endpoint, profile.ready_timeout, path=profile.ready_path, died=self.exit_message
        )
        return endpoint, time.monotonic() - started

    def stop(self) -> None:
        """Stop the server, but keep its container and compile cache for the next start."""
        self._route.close()
        self._container.stop(_STOP_SECONDS)

    def exit_message(self, within_seconds: float = 0) -> str | None:
        """How the server exited, or None if it still runs after `within_seconds`."""
        code = self._container.wait(within_seconds)
        if code is None:
            return None
        reason = self._container.end_reason()
        return f"the server exited with code {code}" + (f" ({reason})" if reason else "")

    def placement(self) -> Placement:
        """Return where the server's container runs."""
        return self._container.placement()

    def relay(self) -> str | None:
        """The relay that requests pass through, if there is one that can limit throughput."""
        return self._container.relay()

    def execute(self, command: Sequence[str]) -> ExecResult:
        """Run a program beside the server, in its container."""
        return self._container.execute(command)

    def log(self) -> str:
        """Return the server's output so far, with secrets masked."""
        return self.without_secrets(self._container.output())

    def without_secrets(self, text: str) -> str:
        return masked(text, self._secrets.values())


@contextmanager
def server_of(staged: StagedImage, profile: Profile, folder: Path) -> Iterator[Server]:
    """Create a server's container without starting it, and remove it afterwards.

    Mounts are relative to `folder`.
    """
    spec = server_spec(staged, profile, folder)
    with staged.runner.create(spec) as container, ExitStack() as route:
        yield Server(container, profile, route)


def server_spec(staged: StagedImage, profile: Profile, folder: Path) -> ContainerSpec:
    """The container for a profile's server. Compile caches start empty, unless it keeps them."""
    caches = {} if profile.keep_compile_cache else _COMPILE_CACHES
    emptied = {variable: f"{FILES_FOLDER}/{name}" for variable, name in caches.items()}
    return ContainerSpec(
        staged.image_id,
        entrypoint=profile.entrypoint,
        args=(profile.args if profile.keep_compile_cache else _without_cache(profile.args)) or None,
        env={**profile.env, **emptied},
        secrets=secrets_of(profile),
        scratch=tuple(caches.values()),
        devices=profile.devices,
        gpus=profile.gpus,
        user=profile.user,
        workdir=profile.workdir,
        groups=profile.groups,
        volumes=[_volume(Mount.parse(mount), folder) for mount in profile.mounts],
        shm=profile.shm,
        ipc=profile.ipc,
        port=profile.port,
        platform=staged.platform,
        cap_add=profile.cap_add,
        security_opt=profile.security_opt,
        ulimits=profile.ulimits,
        privileged=profile.privileged,
        gpu_resource=profile.gpu_resource,
        kubernetes=profile.kubernetes,
    )


def _without_cache(args: Sequence[str]) -> tuple[str, ...]:
    """Point `cache_dir` in vLLM's compilation config at the empty cache folder.

    That setting outranks VLLM_CACHE_ROOT.
    """
    empty = f"{FILES_FOLDER}/{_COMPILE_CACHES['VLLM_CACHE_ROOT']}"
    words = []
    for before, word in pairwise(("", *args)):
        if re.fullmatch(_CACHE_FLAG, before):
            words.append(empty)
        elif _COMPILATION_FLAG.search(f"{before} {word}"):
            words.append(_CACHE_VALUE.sub(rf"\g<1>{empty}", word))
        else:
            words.append(word)
    return tuple(words)


def secrets_of(profile: Profile) -> dict[str, str]:
    """Read a profile's secrets and API key from the environment. Raises if one is not set."""
    names = dict.fromkeys([*profile.secrets, *filter(None, [profile.api_key])])
    secrets = {name: os.environ.get(name, "").strip() for name in names}
    if missing := [name for name, value in secrets.items() if not value]:
        raise CannotRunError(f"the secret {', '.join(missing)} is not set", "Export it first.")
    return secrets


def _volume(mount: Mount, folder: Path) -> Volume:
    """Convert a profile's mount to a volume, resolving a host path against `folder`."""
    if mount.is_volume:
        return Volume(mount.source, mount.target, mount.read_only, is_named=True)
    source = os.path.expanduser(mount.source)
    source = source if source.startswith("/") else os.path.abspath(folder / source)
    return Volume(source, mount.target, mount.read_only)
