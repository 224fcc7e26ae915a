"""Carry patches on someone else's container image.

The names here are the public API: the functions behind the commands. All else is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from topstitch.errors import CheckError as CheckError
    from topstitch.errors import InputError as InputError
    from topstitch.errors import OutsideError as OutsideError
    from topstitch.errors import TopstitchError as TopstitchError
    from topstitch.progress import Progress as Progress
    from topstitch.results.build import Result as Result
    from topstitch.runners.settings import RunnerSettings as RunnerSettings
    from topstitch.serving.load.workload import Workload as Workload
    from topstitch.workflows.add import add as add
    from topstitch.workflows.bisect import bisect as bisect
    from topstitch.workflows.build import build as build
    from topstitch.workflows.bump import bump as bump
    from topstitch.workflows.cache import cache_usage as cache_usage
    from topstitch.workflows.cache import prune_cache as prune_cache
    from topstitch.workflows.capture import capture as capture
    from topstitch.workflows.check import check as check
    from topstitch.workflows.compare import compare as compare
    from topstitch.workflows.demo import demo as demo
    from topstitch.workflows.diagnose import diagnose as diagnose
    from topstitch.workflows.diff import diff as diff
    from topstitch.workflows.diff import diff_images as diff_images
    from topstitch.workflows.edit import edit as edit
    from topstitch.workflows.export import export as export
    from topstitch.workflows.importing import import_compose as import_compose
    from topstitch.workflows.importing import import_image as import_image
    from topstitch.workflows.init import init as init
    from topstitch.workflows.inspect import inspect as inspect
    from topstitch.workflows.pin import pin as pin
    from topstitch.workflows.pin import resolve as resolve
    from topstitch.workflows.promote import promote as promote
    from topstitch.workflows.publish import publish as publish
    from topstitch.workflows.rollout import rollout as rollout
    from topstitch.workflows.run import run as run
    from topstitch.workflows.status import status as status
    from topstitch.workflows.sweep import sweep as sweep
    from topstitch.workflows.verify import verify as verify

# Imported on first use, so that the command line starts fast.
_MODULES = {
    "CheckError": "errors",
    "InputError": "errors",
    "OutsideError": "errors",
    "Progress": "progress",
    "Result": "results.build",
    "RunnerSettings": "runners.settings",
    "TopstitchError": "errors",
    "Workload": "serving.load.workload",
    "add": "workflows.add",
    "bisect": "workflows.bisect",
    "build": "workflows.build",
    "bump": "workflows.bump",
    "cache_usage": "workflows.cache",
    "capture": "workflows.capture",
    "check": "workflows.check",
    "compare": "workflows.compare",
    "demo": "workflows.demo",
    "diagnose": "workflows.diagnose",
    "diff": "workflows.diff",
    "diff_images": "workflows.diff",
    "edit": "workflows.edit",
    "export": "workflows.export",
    "import_compose": "workflows.importing",
    "import_image": "workflows.importing",
    "init": "workflows.init",
    "inspect": "workflows.inspect",
    "pin": "workflows.pin",
    "promote": "workflows.promote",
    "prune_cache": "workflows.cache",
    "publish": "workflows.publish",
    "resolve": "workflows.pin",
    "rollout": "workflows.rollout",
    "run": "workflows.run",
    "status": "workflows.status",
    "sweep": "workflows.sweep",
    "verify": "workflows.verify",
}

if not TYPE_CHECKING:
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'topstitch' has no attribute {name!r}")
        return getattr(import_module(f"topstitch.{_MODULES[name]}"), name)
