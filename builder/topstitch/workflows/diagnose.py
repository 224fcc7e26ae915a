"""`topstitch diagnose`: find a server's compile breaks and CPU bottlenecks."""

from dataclasses import replace

from topstitch.arguments import StrPath
from topstitch.authoring.steps import live_files
from topstitch.bases.reader import BaseReader
from topstitch.diagnosing.compile_breaks import CompileBreaks
from topstitch.diagnosing.result import Diagnosis
from topstitch.diagnosing.trial import ProfilingTrial
from topstitch.errors import InputError, TopstitchError, os_errors_as_outside
from topstitch.importing.capturing.logging_calls import capture_logging_calls
from topstitch.importing.capturing.sources import LogSource
from topstitch.importing.capturing.writing import check_name, write_captured
from topstitch.plan.assembly import assemble
from topstitch.plan.plan import Plan, make_plan
from topstitch.progress import SILENT, Progress
from topstitch.recipe.recipe import load_recipe, load_recipe_to_change
from topstitch.runners.settings import RunnerChoice
from topstitch.serving.load.generator import allow_connections
from topstitch.serving.load.workload import Workload
from topstitch.smoke.profiles import profile_named
from topstitch.smoke.runners import LazyRunner
from topstitch.smoke.servers import secrets_of
from topstitch.store.cache import Cache

_MOST_SECONDS = 300


@os_errors_as_outside()
def diagnose(
    recipe: StrPath,
    *,
    profile: str,
    capture: str | None = None,
    base: str | None = None,
    concurrency: int = 8,
    input_tokens: int = 128,
    output_tokens: int = 128,
    seconds: float = 10,
    timeout: float = 600,
    runner: RunnerChoice = None,
    progress: Progress = SILENT,
) -> Diagnosis:
    """Find why a profile's server does not compile, and where its time on the host goes.

    Logging calls that stop torch.compile are removed in a throwaway layer, and kept as a patch if
    `capture` names one. py-spy then samples the server under load for `seconds`.
    """
    loaded = load_recipe(recipe) if capture is None else load_recipe_to_change(recipe)
    chosen = profile_named(profile, loaded)
    secrets_of(chosen)
    if capture is not None:
        check_name(loaded, capture, LogSource(loaded.file, ()))
    if not 2 <= seconds <= _MOST_SECONDS:
        raise InputError(f"--seconds cannot be {seconds:g}", f"Choose from 2 to {_MOST_SECONDS}.")
    workload = Workload(
        concurrency=[concurrency],
        requests=concurrency,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        repeats=1,
    )
    allow_connections(concurrency)
    reader = BaseReader(Cache.default(), progress)
    with LazyRunner(runner, reader, progress) as runners:
        connected = runners.get()
        plan = make_plan(loaded, loaded.only_base(base), reader, progress, building=True).sound()
        trial = ProfilingTrial(assemble(plan), profile, chosen, connected, progress)
        diagnosis = trial.run(workload, seconds, timeout)
    return _with_patch(diagnosis, trial.breaks, plan, capture, progress)


def _with_patch(
    diagnosis: Diagnosis, breaks: CompileBreaks, plan: Plan, name: str | None, progress: Progress
) -> Diagnosis:
    """Write the removal of the logging calls as the patch `name`, if one is given.

    A failure to write it is recorded in the diagnosis, so that the samples are not lost.
    """
    remarks = (*diagnosis.remarks, *breaks.notes)
    if name is None:
        hint = ["the logging calls were removed only for this run; --capture NAME keeps that"]
        return replace(diagnosis, remarks=(*(hint if breaks.logging_stops else ()), *remarks))
    if not breaks.logging_stops:
        remark = f"no logging call was removed, so the patch {name} was not written"
        return replace(diagnosis, remarks=(remark, *remarks))
    source = LogSource(plan.recipe.file, breaks.logging_stops)
    try:
        captured = capture_logging_calls(source.stops, live_files(plan, plan.patches), source.file)
        patch = write_captured(plan, name, source, captured, None, (), plan.reader, progress)
    except TopstitchError as error:
        failure = f"the patch {name} was not written: {error}"
        return replace(diagnosis, remarks=remarks, capture_failure=failure)
    return replace(diagnosis, patch=patch)
