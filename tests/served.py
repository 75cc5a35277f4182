"""A policy at work on its problem's own arrivals, beside its exported file in a bare interpreter."""

import json
import subprocess
import sys
import time

import numpy as np

from onlineco.contract.plain_draws import PlainDraw
from onlineco.language.flat import as_json

_BARE = """
import json, runpy, sys, time
decide, seconds = runpy.run_path(sys.argv[1])["decide"], 0.0
for line in sys.stdin:
    given, started = json.loads(line), time.perf_counter()
    answer = decide(*given)
    seconds += time.perf_counter() - started
    print(json.dumps(answer))
print(seconds)
"""


def served(policy, count):
    """The step, the state, the arrival, the answer and its seconds, for each of `count` arrivals."""
    task, ledger, draw = policy._task, policy._desk.ledger, PlainDraw(1)
    policy.simulate = True
    for _ in range(count):
        if ledger.is_over or ledger.step >= task.n:
            policy.reset()
        t, state = ledger.step, ledger.steps.shaped(ledger.at[0])
        arrival = task.methods.arrive(t, state, draw)
        inputs, started = np.ravel(as_json(arrival)).tolist(), time.perf_counter()
        answer = policy.decide(*inputs)
        yield t, state, arrival, answer, time.perf_counter() - started


def beside_its_export(policy, path, count):
    """Both lists of answers, as JSON, and the seconds that each took."""
    policy.export(path)
    answers, seconds = [], 0.0
    with path.with_suffix(".txt").open("w+") as printed:
        command = [sys.executable, "-I", "-S", "-c", _BARE, path]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=printed, text=True) as bare:
            for *given, answer, spent in served(policy, count):
                print(json.dumps(as_json(given)), file=bare.stdin)
                answers.append(as_json(answer))
                seconds += spent
        printed.seek(0)
        *exported, its_seconds = map(json.loads, printed)
    return answers, exported, seconds, its_seconds
