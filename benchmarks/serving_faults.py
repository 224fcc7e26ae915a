"""False alarms and sensitivity of the checks, on real servers with a small model.

What the servers answered is kept in --folder, so an interrupted run goes on where it stopped.
"""

import argparse
import pickle
from collections import Counter
from functools import partial
from itertools import permutations
from pathlib import Path

from benchmarks.serving_vllm.process import running_vllm
from tests.support.llama import running_llama
from tests.support.small_model import damaged_gguf
from topstitch.recipe.check_model import Check, Fidelity
from topstitch.serving.checks.fidelity import judge_fidelity
from topstitch.serving.checks.probe import record_answers, run_checks, wait_until_ready
from topstitch.serving.client.endpoint import Endpoint

# From 32 tokens on, a batch is multiplied by BLAS in floats, and below that in 8 bits.
SETTINGS = {
    "4 slots": ["-ub", "512"],
    "4 slots again": ["-ub", "512"],
    "batches of 16": ["-ub", "16"],
    "8 slots, batches of 128": ["-np", "8", "-c", "8192", "-ub", "128"],
    "1 slot, no flash attention": ["-np", "1", "-ub", "512", "-fa", "off"],
}
VLLM_SETTINGS = {
    "16 at once": ["--max-num-seqs", "16"],
    "2 at once, small chunks": ["--max-num-seqs", "2", "--max-num-batched-tokens", "128"],
}
DAMAGE = (0.05, 0.03, 0.02, 0.01)
_PATIENCE = 3600
_MANY_SLOTS = ["-np", "50", "-c", "51200", "-ub", "512"]


def kept(file, ask, arguments=(), damage=0):
    if not file.exists():
        with running_llama(*arguments, model=damaged_gguf(damage) if damage else None) as url:
            endpoint = Endpoint(url, timeout=_PATIENCE)
            wait_until_ready(endpoint, _PATIENCE)
            file.write_bytes(pickle.dumps(ask(endpoint)))
    return pickle.loads(file.read_bytes())


def recording(folder, seed, setting="4 slots", damage=0):
    def ask(endpoint):
        return record_answers(endpoint, Fidelity(seed=seed))

    return kept(folder / f"{seed}, {setting}, {damage}.pickle", ask, SETTINGS[setting], damage)


def sound(folder, seed):
    """Each setting against each other."""
    recordings = {setting: recording(folder, seed, setting) for setting in SETTINGS}
    verdicts = Counter()
    for old, new in permutations(recordings, 2):
        result = judge_fidelity(recordings[old], recordings[new])
        verdicts[result.passed] += 1
        print(f"{old} / {new}: {result.summary}")
    print(f"{verdicts[False]} false alarms in {verdicts.total()}; {verdicts[None]} not judged")


def damaged(folder, seed):
    for damage in DAMAGE:
        candidate = recording(folder, seed, damage=damage)
        result = judge_fidelity(recording(folder, seed), candidate)
        faulty = sum(bool(trace.fault) for trace in candidate.traces)
        verdict = {True: "missed", False: "found", None: "not judged"}[result.passed]
        print(f"{damage:.0%}: {verdict}; {faulty} texts faulty; {result.summary}", flush=True)


def answers(folder, seed):
    print_answers(kept(folder / f"{seed}, answers.pickle", partial(ask_many, seed), _MANY_SLOTS))


def vllm(folder, seed):
    """Both of the above, as far as two cores allow."""
    recordings = []
    for setting, arguments in VLLM_SETTINGS.items():
        with running_vllm(*arguments) as url:
            wait_until_ready(endpoint := Endpoint(url, timeout=_PATIENCE), _PATIENCE)
            recordings.append(record_answers(endpoint, Fidelity(seed=seed)))
            if setting == "16 at once":
                print_answers(ask_many(seed, endpoint))
    for old, new in permutations(recordings, 2):
        print(judge_fidelity(old, new).details)


def ask_many(seed, endpoint):
    options = {"prompts": 100, "concurrency": 50, "max_tokens": 96, "seed": seed}
    return run_checks(endpoint, [Check(degeneration=options)])[0]


def print_answers(result):
    """Every flagged answer is printed: a model this small really loops now and then."""
    print(result.summary)
    for case in result.cases:
        if case.fault:
            print(f"  {case.fault}: {case.answer!r}", flush=True)


STAGES = {"sound": sound, "damaged": damaged, "answers": answers, "vllm": vllm}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=STAGES)
    parser.add_argument("seeds", nargs="+", type=int, metavar="SEED")
    parser.add_argument("--folder", type=Path, default=Path("topstitch-reports/serving-faults"))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for seed in options.seeds:
        print(f"{options.stage}, seed {seed}", flush=True)
        STAGES[options.stage](options.folder, seed)


if __name__ == "__main__":
    main()
