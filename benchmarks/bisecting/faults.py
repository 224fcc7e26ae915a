"""Planted faults, and tests that are flaky or noisy with no fault behind them."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import topstitch
from benchmarks.bisecting.bases import NEW, OLD, calling, changed_sources, vllm_files, write_base
from tests.support import scripted_server
from tests.support.images import SITE
from tests.support.project import Project
from tests.support.regressions import library, smoke, write_history

_BROKEN = "VALUE = 2\n"
_SERVE = """\
import os, random, signal, {name}
from scripted_server import serve_in_container
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
serve_in_container([], seconds_per_token=0.01 * {name}.VALUE * random.lognormvariate(0, 0.1))
"""


@dataclass(frozen=True)
class Planted:
    blamed: tuple[str, set[str]] | None  # The kind, and the names that are to be blamed.
    candidates: int
    options: dict[str, Any] = field(default_factory=dict)


def _libraries(project: Project, count: int, old: dict, new: dict, *more: dict) -> None:
    """Two bases in which `count` packages differ. `old` and `new` have the sources of some."""
    for version, sources in (("1.0", old), ("2.0", new)):
        names = (f"lib{number:03}" for number in range(count))
        packages = (library(name, version, sources.get(name, "VALUE = 1\n")) for name in names)
        write_base(project, version, NEW, *packages, *more)


def _picked(rng: random.Random, count: int, how_many: int) -> list[str]:
    return [f"lib{number:03}" for number in rng.sample(range(count), how_many)]


def dependency(count: int, project: Project, rng: random.Random) -> Planted:
    (name,) = _picked(rng, count, 1)
    _libraries(project, count, {}, {name: _BROKEN})
    project.recipe(smoke=smoke(f"import {name}; assert {name}.VALUE == 1"))
    return Planted(("package", {name}), count)


def two_packages(is_either_enough: bool, project: Project, rng: random.Random) -> Planted:
    """The test fails when both are new, or when either is."""
    one, other = _picked(rng, 16, 2)
    _libraries(project, 16, {}, dict.fromkeys([one, other], _BROKEN))
    test = f"assert {one}.VALUE + {other}.VALUE < {3 if is_either_enough else 4}"
    project.recipe(smoke=smoke(f"import {one}, {other}; {test}"))
    return Planted(("package", {one, other}), 16)


def lockstep(is_guilty: bool, project: Project, rng: random.Random) -> Planted:
    """Two packages cannot be imported unless their versions match, and no metadata says so."""
    one, other, third = _picked(rng, 16, 3)
    name = one if is_guilty else third
    old, new = (
        {one: f"from {other} import ABI_{abi}\nVALUE = 1\n", other: f"ABI_{abi} = 0\n"}
        for abi in (1, 2)
    )
    new[name] = new.get(name, "") + _BROKEN
    _libraries(project, 16, old, new)
    project.recipe(smoke=smoke(f"import {one}, {name}; assert {name}.VALUE == 1"))
    return Planted(("package", {one, other} if is_guilty else {name}), 16)


def _with_function(version: str, path: str, value: int) -> bytes:
    return vllm_files(version)[path] + b"\n\ndef planted():\n    return %d\n" % value


def one_file(project: Project, rng: random.Random) -> Planted:
    """The fault lies in one of the files that really differ between the two releases."""
    path = rng.choice(changed_sources())
    for tag, version, value in (("1.0", OLD, 1), ("2.0", NEW, 2)):
        write_base(project, tag, version, {f"{SITE}/{path}": _with_function(version, path, value)})
    project.recipe(smoke=smoke(calling(path, "planted", "assert planted() == 1")))
    old, new = vllm_files(OLD), vllm_files(NEW)
    differing = {name for name, _ in old.items() ^ new.items() if name.startswith("vllm/")}
    return Planted(("files", {f"{SITE}/{path}"}), len(differing))


def one_commit(count: int, has_broken: bool, project: Project, rng: random.Random) -> Planted:
    """Each commit edits a real file. With `has_broken`, the middle ones do not even parse."""
    path, *others = rng.sample(changed_sources(), 41)
    files = {it: vllm_files(NEW)[it] for it in ("vllm/__init__.py", *others)}
    files[path] = _with_function(NEW, path, 1)
    write_base(project, "1.0", NEW, {f"{SITE}/{path}": files[path]})
    broken = range(count // 2 - 2, count // 2 + 2) if has_broken else range(0)
    blamed = rng.choice([it for it in range(1, count + 1) if not {it, it - 1} & {*broken}])
    commits = [("Start", dict(files), "old")]
    for number in range(1, count + 1):
        other = rng.choice(others)
        files[other] += b"# %d\n" % number
        files[path] = _with_function(NEW, path, 1 + (number >= blamed)) + b"(" * (number in broken)
        commits.append((f"Change {number}", {it: files[it] for it in (other, path)}, None))
    hashes = write_history(repository := project.folder / "vllm.git", commits)
    write_base(project, "2.0", NEW, {f"{SITE}/{name}": data for name, data in files.items()})
    project.recipe(smoke=smoke(calling(path, "planted", "assert planted() == 1")))
    options = {"repository": repository, "good_commit": "old", "bad_commit": "main"}
    return Planted(("commit", {hashes[blamed]}), count, options)


def own_patch(count: int, project: Project, rng: random.Random) -> Planted:
    """One of the patches to vLLM uses a dependency in a way that its new version breaks."""
    _libraries(project, 4, {}, {"lib001": _BROKEN}, {f"{SITE}/vllm/planted.py": _steps(count)})
    blamed, patches = rng.randrange(count), []
    for number in range(count):
        value = "lib001.VALUE - 1" if number == blamed else "1 - 1"
        edit = {"replace": f"step_{number} = 0", "with": f"step_{number} = {value}"}
        patches.append(project.patch(f"fix-{number}", {"file": "vllm/planted.py", **edit}))
    test = calling("vllm/planted.py", "planted", "assert not planted()")
    project.recipe(*patches, smoke=smoke(test))
    return Planted(("patch", {f"fix-{blamed}"}), count)


def _steps(count: int) -> str:
    names = [f"step_{number}" for number in range(count)]
    body = ["import lib001", *(f"{name} = 0" for name in names), f"return {' + '.join(names)}"]
    return "def planted():\n" + "".join(f"    {line}\n" for line in body)


def speed(is_slower: bool, project: Project, rng: random.Random) -> Planted:
    """A scripted server, whose speed differs by about 10% from start to start."""
    (name,) = _picked(rng, 4, 1)
    server = {
        "/srv/scripted_server.py": Path(scripted_server.__file__).read_text(),
        "/srv/start.py": _SERVE.format(name=name),
    }
    _libraries(project, 4, {}, {name: _BROKEN} if is_slower else {}, server)
    profiles = {"answer": {"entrypoint": ["python3", "/srv/start.py"]}}
    project.recipe(profiles=profiles, thresholds={"min_change_percent": -5})
    workload = topstitch.Workload(concurrency=[2], requests=2, output_tokens=48, repeats=1)
    return Planted(("package", {name}) if is_slower else None, 4, {"workload": workload})


def flaky(rate: float, project: Project, rng: random.Random) -> Planted:
    _libraries(project, 8, {}, {})
    project.recipe(smoke=smoke(f"import os; assert os.urandom(1)[0] >= {rate} * 256"))
    return Planted(None, 8)


Plant = Callable[[Project, random.Random], Planted]

FAULTS: list[tuple[str, Plant]] = [
    *(("a dependency", partial(dependency, count)) for count in (8, 32, 128)),
    *(("two packages together", partial(two_packages, either)) for either in (False, True)),
    ("two packages together", partial(lockstep, True)),
    *[("one file", one_file)] * 3,
    *(("one commit", partial(one_commit, count, False)) for count in (16, 128, 1024)),
    *(("our own patch", partial(own_patch, count)) for count in (2, 8, 16)),
    *[("a step that cannot run", partial(one_commit, 32, True))] * 2,
    ("a step that cannot run", partial(lockstep, False)),
    *[("a slowdown", partial(speed, True))] * 2,
]
NO_FAULTS: list[tuple[str, Plant]] = [
    *((f"fails {rate:.0%} of runs", partial(flaky, rate)) for rate in (0.1, 0.3, 0.5, 0.7) * 4),
    *[("noisy speed", partial(speed, False))] * 4,
]
