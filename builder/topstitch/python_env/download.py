"""Have pip choose and download one wheel for an image."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from topstitch.errors import InputError, OutsideError, TopstitchError
from topstitch.python_env.indexes import index_attempts
from topstitch.python_env.wheel_target import WheelTarget
from topstitch.secrets import masked

# PyTorch's index answers 403 for a name that it does not know.
_UNKNOWN_THERE = re.compile(r"404 Client Error|403 Client Error.*pytorch|non-existing path")


def download_wheel(
    requirement: str, sha256: str | None, target: WheelTarget, settings_from: Path, into: Path
) -> Path:
    """Download a wheel to the empty folder `into`. With `sha256`, only that file is accepted."""
    # Through a file, since other users can read a command line and an address may hold a token.
    hashed = f" --hash=sha256:{sha256}" if sha256 else ""
    (into / "wanted.txt").write_text(f"{requirement}{hashed}\n", "utf-8")
    command = [
        *(sys.executable, "-I", "-m", "pip", "download", "--no-deps", "--only-binary=:all:"),
        *("--no-input", "--disable-pip-version-check", "--progress-bar=off", "--no-cache-dir"),
        *("--implementation=cp", f"--python-version={target.python}", f"--abi={target.abi}"),
        *(f"--platform={platform}" for platform in target.platforms),
        *(f"--dest={into}", f"--log={into}/log", f"--requirement={into}/wanted.txt"),
    ]
    for variables in index_attempts(settings_from):
        (into / "log").write_bytes(b"")
        env = {**os.environ, **variables, "PIP_REQUIRE_VIRTUALENV": "0", "PYTHONUTF8": "1"}
        done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
        if done.returncode == 0:
            return next(into.glob("*.whl"))
        log = (into / "log").read_text("utf-8", "replace")
        if not (_UNKNOWN_THERE.search(log) and "versions: none" in log) or _outages(log):
            break
    raise _failure(masked(requirement, ()), sha256, target, masked(done.stderr, ()), log)


def save_wheel(requirement: str, target: WheelTarget, settings_from: Path, to: Path) -> None:
    """Download the wheel for a requirement, and keep it as the file `to`."""
    with TemporaryDirectory(prefix="topstitch-") as folder:
        shutil.move(download_wheel(requirement, None, target, settings_from, Path(folder)), to)


def _outages(log: str) -> list[str]:
    """The failed requests in pip's log, except those where an index just lacks the name."""
    failures = re.findall(r"Could not fetch URL (.*?)(?: - skipping)?$", log, re.MULTILINE)
    return [masked(line, ()) for line in failures if not _UNKNOWN_THERE.search(line)]


def _failure(
    requirement: str, sha256: str | None, target: WheelTarget, said: str, log: str
) -> TopstitchError:
    """Turn a failed `pip download` into an error with a remedy. `said` is pip's stderr."""
    if "DO NOT MATCH THE HASHES" in said:
        return OutsideError(
            f"the wheel that is offered for {requirement} does not have the locked hash {sha256}",
            "Find out why it changed. To accept it, delete its entry from the lock.",
        )
    if outages := _outages(log):
        return OutsideError(
            f"cannot look up {requirement} at {outages[0]}",
            "Check the network, and the index and credentials in pip's or uv's settings.",
        )
    if plain := re.search(r"located at (\S+) is not a trusted", said):
        return InputError(
            f"pip will not look up {requirement} at {plain[1]} over plain HTTP",
            f"Use HTTPS, or set PIP_TRUSTED_HOST={plain[1]}.",
        )
    offered = re.search(r"\(from versions: (.*)\)", said)
    if offered and sha256:
        return OutsideError(
            f"the locked wheel of {requirement} is no longer offered",
            "Use the index that it came from, or delete its entry from the lock.",
        )
    if offered or re.search("not a supported wheel|requires a different Python", said):
        newest = ", ".join(offered[1].split(", ")[-5:]) if offered else "none"
        choices = "" if newest == "none" else f" The newest that fit are {newest}."
        return InputError(
            f"there is no wheel of {requirement} for {target}",
            f"Check its name and version, or build it in a `run` step.{choices}",
        )
    reason = next(iter(re.findall(r"(?m)^ERROR: (.*)", said)), said.strip()[-300:])
    return OutsideError(
        f"cannot download {requirement}: {reason}", "Check the network and pip's settings."
    )
