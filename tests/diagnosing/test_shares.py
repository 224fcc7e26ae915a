"""From stacks to shares, and from shares to the verdict."""

import re
from collections import Counter

import pytest

from topstitch.diagnosing.load import whole_rounds
from topstitch.diagnosing.result import Diagnosis
from topstitch.diagnosing.sampling import CallStack, SampledFunction, StackCounts
from topstitch.diagnosing.threads import thread_profiles
from topstitch.diagnosing.verdict import host_verdict
from topstitch.importing.capturing.compile_log import stops_in
from topstitch.report.serving.diagnosis import flames
from topstitch.serving.load.samples import Run, Sample
from topstitch.serving.load.workload import Workload
from topstitch.serving.measurement import Measurement

MAIN, STEP, SCHEDULE = (
    SampledFunction(name, "/app.py", 1) for name in ("main", "step", "schedule")
)
SYNCHRONIZE = SampledFunction("Event.synchronize", "/site-packages/torch/cuda/streams.py", 1)
POLL = SampledFunction(
    "Queue.acquire_read", "/vllm/distributed/device_communicators/shm_broadcast.py", 1
)
SELECT = SampledFunction("EpollSelector.select", "/lib/selectors.py", 1)


def stack(*functions, thread="MainThread", pid=7):
    return CallStack(pid, "engine", thread, thread, (MAIN, *functions))


def profiles(running, holding_gil):
    return thread_profiles(
        StackCounts(Counter(running), 200), StackCounts(Counter(holding_gil), 100)
    )


def test_a_share_is_the_functions_own_of_its_threads_samples():
    running = {stack(STEP): 40, stack(STEP, SCHEDULE): 120, stack(thread="idle"): 1}

    (thread,) = profiles(running, {stack(STEP, SCHEDULE): 60})

    assert (thread.busy, thread.python_share) == (0.8, 0.75)
    assert [(f.name, f.share) for f in thread.functions] == [("schedule", 0.75), ("step", 0.25)]
    boxes = [(each.name, each.depth, each.share) for each in flames(thread.stacks)]
    assert boxes == [("main", 0, 1), ("step", 1, 1), ("schedule", 2, 0.75)]


def test_a_thread_for_each_request_adds_up():
    stacks = {stack(SCHEDULE, thread=f"Thread-{number} (handle)"): 1 for number in range(180)}

    (pool,) = profiles(stacks, dict(list(stacks.items())[:90]))

    assert (pool.name, pool.count, pool.busy) == ("Thread-N (handle)", 180, 0.9)
    assert host_verdict([pool], ()).is_limit
    assert host_verdict(profiles(stacks, {}), ()).is_limit is False


@pytest.mark.parametrize(
    ("running", "holding_gil", "is_limit"),
    [
        ({stack(STEP): 196}, {stack(STEP): 70}, True),
        ({stack(STEP): 196}, {stack(STEP): 10}, None),
        ({stack(STEP): 30}, {stack(STEP): 15}, False),
        ({stack(SELECT): 190}, {}, False),
        ({stack(STEP): 20, stack(SYNCHRONIZE): 180}, {stack(STEP): 10}, False),
        ({stack(STEP): 20, stack(POLL): 180}, {stack(STEP): 10, stack(POLL): 80}, False),
        ({stack(pid=1): 60, stack(pid=2): 60}, {stack(pid=1): 30, stack(pid=2): 30}, False),
    ],
    ids=["python", "native", "little", "idle", "device wait", "polling", "two processes"],
)
def test_verdict(running, holding_gil, is_limit):
    assert host_verdict(profiles(running, holding_gil), ()).is_limit is is_limit


@pytest.mark.parametrize(
    ("flag", "is_eager"),
    [
        ("--enforce-eager", True),
        ("--disable-cuda-graph", True),
        ("--no-enforce-eager", False),
        ("--disable-cuda-graph-padding", False),
    ],
)
def test_graph_mode_is_advised_only_where_it_is_off(flag, is_eager):
    verdict = host_verdict(profiles({stack(STEP): 196}, {stack(STEP): 70}), ["/model", flag])

    assert ("Try graph mode" in verdict.text) is is_eager


def test_a_load_that_was_the_limit_is_noted_with_an_option_that_diagnose_has():
    run = Run(1, 1, (Sample(0, 0, 0.5, 1, 9, 9),), generator_busy=0.99)

    (note,) = Diagnosis(workload=Workload(), server=Measurement(name="p", runs=(run,))).notes

    assert note.startswith("the load generator was itself the limit")
    assert re.findall(r"--[\w-]+", note) == ["--output-tokens"]


@pytest.mark.parametrize(("length", "sampled"), [(38, 38), (4, 12), (2, 10)])
def test_sampling_lasts_for_whole_rounds_of_the_load(length, sampled):
    assert whole_rounds(10, Run(1, 1, (Sample(0, 0, 1, length, 9, 9),))) == sampled


def test_dynamos_reason_is_read_past_a_workers_prefix():
    lines = [
        "torch._dynamo.exc.Unsupported: Data-dependent branching",
        "  Explanation: The branch depends on a tensor.",
        "  Hint: Use `torch.cond`.",
        "from user code:",
        '   File "/app.py", line 3, in forward',
    ]

    (stop,) = stops_in("".join(f"(Worker pid=8) ERROR [core.py:9] {line}\n" for line in lines))

    assert stop.reason == "Data-dependent branching. The branch depends on a tensor."
