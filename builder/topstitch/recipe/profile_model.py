"""Named ways to start a server, and the figures that it must reach."""

import itertools
import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from topstitch.recipe.check_model import Fraction
from topstitch.recipe.container_fields import (
    Capability,
    GpuResource,
    SecurityOption,
    Ulimits,
)
from topstitch.recipe.fields import Count, Many, Pairs, Seconds, Section, Text

MOST_VARIANTS = 64


@dataclass(frozen=True)
class Mount:
    """One of a profile's `mounts`, parsed."""

    source: str
    target: str
    read_only: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse SOURCE:/TARGET with an optional `:ro` or `:rw`, or raise ValueError."""
        parts = re.fullmatch(r"((?:[A-Za-z]:\\)?[^:]+):(/[^:]*)(?::(ro|rw))?", text.strip())
        if not parts:
            raise ValueError(f"write {text!r} as SOURCE:/TARGET or SOURCE:/TARGET:ro")
        return cls(parts[1], parts[2], parts[3] == "ro")

    @property
    def is_volume(self) -> bool:
        """Whether the source is a named volume, rather than a path on the host."""
        return re.fullmatch(r"\w[\w.-]*", self.source) is not None


def _mount(text: str) -> str:
    """Validate that a text is a mount, as SOURCE:/TARGET."""
    Mount.parse(text)
    return text


def _variable(name: str) -> str:
    """Validate that a text is only a variable's name, such as HF_TOKEN."""
    # The message leaves the text out, since it may be the secret itself.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("give only the name of an environment variable, such as HF_TOKEN")
    return name


def _user(text: str) -> str:
    """Validate a user that is written as USER or USER:GROUP."""
    if not re.fullmatch(r"[\w.$-]+(:[\w.$-]+)?", text):
        raise ValueError("write a user, or USER:GROUP, such as 1000:1000")
    return text


def absolute_folder(path: str) -> str:
    """Refuse a path that does not start with `/`."""
    if not path.startswith("/"):
        raise ValueError(f"{path!r} is not absolute; write the whole path, from /")
    return path


def _size(text: str) -> str:
    """Normalise a size such as 16g or 512MiB to Docker's form."""
    parts = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmg])i?)?b?", text.strip().lower())
    if not parts:
        raise ValueError(f"{text!r} is not a size; write it like 16g or 512m")
    return parts[1] + (parts[2] or "b")


def _gpus(text: str) -> str:
    """Validate `gpus`: `all`, a count, or `device=0,1`."""
    if not re.fullmatch(r"all|[1-9]\d*|device=[\w:-]+(,[\w:-]+)*", text):
        raise ValueError("write `all`, a count, or `device=0,1`")
    return text


def _url_path(text: str) -> str:
    """Validate the path part of a URL, such as /health."""
    if not re.fullmatch(r"/\S*", text):
        raise ValueError("write a path such as /health")
    return text


def _grid(grid: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """Validate a grid: its keys are flags, and it has not too many combinations."""
    for flag in grid:
        if not flag.startswith("-"):
            raise ValueError(f"name the server's argument in full, as --{flag}")
    if math.prod(map(len, grid.values())) > MOST_VARIANTS:
        raise ValueError(f"it has more than {MOST_VARIANTS} combinations; list fewer values")
    return grid


Variable = Annotated[Text, AfterValidator(_variable)]
Arguments = Annotated[
    tuple[Text, ...],
    BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value),
    WithJsonSchema({"type": ["string", "array"]}),
]


class Profile(Section):
    entrypoint: Arguments | None = None
    """The command to start, in place of the image's entrypoint and `cmd`."""
    args: Arguments = ()
    """Arguments for the entrypoint, in place of the image's `cmd`: a list, or text that is split as
    a shell would split it. They are refused if the entrypoint would drop them.
    """
    env: Pairs = Field(default_factory=dict)
    """Variables for the server."""
    secrets: Many[Variable] = ()
    """Names of variables to pass on from your environment. Their values are masked in logs, errors
    and reports.
    """
    api_key: Variable | None = None
    """The name of the secret that requests must carry, such as VLLM_API_KEY."""
    devices: Many[Text] = ()
    """Paths such as /dev/dri, and CDI names such as nvidia.com/gpu=all."""
    gpus: Annotated[Text, AfterValidator(_gpus)] | None = None
    """As for `docker run --gpus`: all, a count, or device=0,1."""
    gpu_resource: GpuResource | None = None
    """A cluster's name for one GPU, such as gpu.intel.com/xe. By default nvidia.com/gpu."""
    user: Annotated[Text, AfterValidator(_user)] | None = None
    """USER[:GROUP], in place of the image's. A cluster needs the user as a number."""
    workdir: Annotated[Text, AfterValidator(absolute_folder)] | None = None
    """The working folder, in place of the image's."""
    groups: Many[Text] = ()
    """Further groups for the server's user, such as the one that owns /dev/dri."""
    mounts: Many[Annotated[Text, AfterValidator(_mount)]] = ()
    """Each is SOURCE:/TARGET[:ro]. The source is a volume's name or a path on the Docker host; `./`
    and `~` are expanded on your machine.
    """
    shm: Annotated[Text, AfterValidator(_size)] | None = None
    """The size of shared memory, such as 16g."""
    ipc: Literal["host", "private", "shareable"] | None = None
    """The IPC namespace, as for `docker run --ipc`."""
    cap_add: Many[Capability] = ()
    """Capabilities to add, as for `docker run --cap-add`."""
    security_opt: Many[SecurityOption] = ()
    """As for `docker run --security-opt`, such as seccomp=unconfined."""
    ulimits: Ulimits = Field(default_factory=dict)
    """Each a number, SOFT:HARD, or `soft` and `hard`; -1 is unlimited."""
    privileged: bool = False
    """Run the container privileged, which gives it root on the host."""
    kubernetes: dict[str, Any] = Field(default_factory=dict)
    """Fields to merge into the pod's spec, with `--runner kubernetes`. An item of `containers`
    without an `image` is the test's own. `metadata` gives the Job and its pod `labels` and
    `annotations`, such as a queue's name.
    """
    port: Annotated[int, Field(ge=1, le=65535)] = 8000
    """The server's port. It must listen on 0.0.0.0 inside its container."""
    ready_timeout: Seconds = 600
    """The seconds to wait for the server to become ready."""
    ready_path: Annotated[Text, AfterValidator(_url_path)] | None = None
    """The path polled for readiness. By default /health, or /v1/models if that is absent."""
    model: Text | None = None
    """The model to request. By default, the first that the server lists."""
    keep_compile_cache: bool = False
    """Use the compile caches that the image or a mount holds. They can replay kernels from before a
    patch, so by default these name empty folders: VLLM_CACHE_ROOT, SGLANG_CACHE_DIR,
    TORCHINDUCTOR_CACHE_DIR, TRITON_CACHE_DIR, FLASHINFER_WORKSPACE_BASE, DG_JIT_CACHE_DIR,
    TILELANG_CACHE_DIR, TORCH_EXTENSIONS_DIR, and a `cache_dir` in `--compilation-config`.
    """
    grid: Annotated[
        dict[Text, Annotated[Many[Text], Field(min_length=1)]], AfterValidator(_grid)
    ] = Field(default_factory=dict)
    """Server arguments and the values that `sweep` tries for each, up to 64 combinations. They add
    to `args`, or else to the image's `cmd`. `true` adds a flag that takes no value and `false`
    leaves it out, so for one that is on by default, name its `--no-` form.
    """

    def argument(self, flag: str) -> str | None:
        """The last value that `args` gives to a flag, or None."""
        for index, word in reversed(list(enumerate(self.args))):
            if word.startswith(f"{flag}="):
                return word.partition("=")[2]
            if word == flag and index + 1 < len(self.args):
                return self.args[index + 1]
        return None

    def variants(self, name: str, cmd: Sequence[str] = ()) -> dict[str, Self]:
        """One profile for each combination of the grid, under a name that says which."""
        variants = {}
        # The grid's arguments would otherwise displace the image's own.
        start = self.args or tuple(cmd if self.grid and self.entrypoint is None else ())
        for values in itertools.product(*self.grid.values()):
            args, label = start, name
            for flag, value in zip(self.grid, values, strict=True):
                args, label = _with_argument(args, flag, value), f"{label} {flag} {value}"
            variants[label] = self.model_copy(update={"args": args, "grid": {}})
        return variants


def _with_argument(args: tuple[str, ...], flag: str, value: str) -> tuple[str, ...]:
    """Set a flag's value in `args`. `true` and `false` add and remove a flag with no value."""
    is_switch = value in ("true", "false")
    kept = [
        word
        for before, word in itertools.pairwise(("", *args))
        if word.partition("=")[0] != flag and (is_switch or before != flag)
    ]
    return (*kept, *{"true": [flag], "false": []}.get(value, [flag, value]))


class Thresholds(Section):
    """What `compare` demands of the candidate."""

    min_output_tokens_per_s: Annotated[float, Field(gt=0)] | None = None
    """The lowest total throughput allowed, at the best concurrency."""
    min_request_tokens_per_s: Annotated[float, Field(gt=0)] | None = None
    """The lowest throughput allowed for one request, at every concurrency."""
    min_change_percent: float | None = None
    """The lowest change in total throughput, at every concurrency; -5 allows a loss of 5%."""
    max_ttft_p95: Seconds | None = None
    """The most seconds to the first token at p95, at every concurrency. `sweep` uses it too."""
    max_latency_p95: Seconds | None = None
    """The most seconds for a request at p95, at every concurrency. `sweep` uses it too."""
    max_fault_rate: Fraction | None = None
    """The largest share of faulty answers allowed in the degeneration check. 0 also fails on faults
    too rare to be significant.
    """
    max_startup_seconds: Seconds | None = None
    """The longest start-up allowed, with an empty compile cache."""
    min_kv_cache_tokens: Count | None = None
    """The smallest KV-cache capacity allowed, in tokens."""
