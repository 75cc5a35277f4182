"""python tests/crowd.py OPERATIONS [FOLDER]: eight processes on one state, with kills and a disk that fills.

Each tells what it is about to do, and then what it was answered. The audit uses those words alone.
"""

import collections
import itertools
import json
import multiprocessing
import multiprocessing.connection
import os
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

from helpers import untrained

import onlineco
from onlineco.problems import Reservations

PROCESSES, ROOMS, NIGHTS = 8, 5, 400
FORK = multiprocessing.get_context("fork")


def request_of(key):
    luck = random.Random(key)
    return {"booked": 0, "start": luck.randrange(NIGHTS), "length": luck.randint(1, 4), "value": 100.0}


def work(policy, number, pipe, mishap):
    luck, keys = random.Random(number), []
    for count in itertools.count():
        kind = luck.choice(["decide"] * 4 + ["repeat", "record", "cancel", "cancel"]) if keys else "decide"
        key = luck.choice(keys[-20:]) if kind in ("repeat", "cancel") else f"{number}-{count}"
        room = luck.choice([luck.randrange(2**k) for k in (8, 14, 20)]) if luck.random() < 2 * mishap else -1
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, -1))  # a write then breaks off, as on a full disk
        pipe.send((kind, key, time.monotonic(), "asked"))
        try:
            if kind == "cancel":
                answer = policy.cancel(key)
            elif kind == "record":
                answer = policy.record(False, id=key, **request_of(key))
            else:
                answer = policy.decide(id=key, **request_of(key))
            keys.append(key)
        except onlineco.UserError as error:
            answer = "full" if "cannot write" in str(error) else str(error)
        pipe.send((kind, key, time.monotonic(), answer))


def crowded(policy, operations):
    told, workers, luck, numbers, answered = [], {}, random.Random(0), itertools.count(), 0
    mishap = min(0.01, 100 / operations)  # each makes a process read the whole state again

    def kill(pipe):
        os.kill((process := workers.pop(pipe)).pid, 9)
        process.join()
        try:
            while True:
                told.append(pipe.recv())
        except (EOFError, OSError):
            pipe.close()

    while answered < operations:
        while len(workers) < PROCESSES:
            ours, theirs = FORK.Pipe(duplex=False)
            workers[ours] = FORK.Process(target=work, args=(policy, next(numbers), theirs, mishap))
            workers[ours].start()
            theirs.close()
        for pipe in multiprocessing.connection.wait(workers):
            told.append(pipe.recv())
            answered += isinstance(told[-1][-1], bool)
        if luck.random() < mishap:
            kill(luck.choice(list(workers)))
    for pipe in list(workers):
        kill(pipe)
    return told, next(numbers)


def audit(told, state):
    answers, cancelled, cancelling, refused, spans = {}, set(), {}, set(), []
    for kind, key, when, answer in sorted(told, key=lambda x: x[2]):
        assert answer in ("asked", "full", True, False), answer
        if kind == "cancel":
            cancelling.setdefault(key, when)
            cancelled |= {key} if answer is True else set()
        elif answer == "full" and kind != "repeat":
            refused.add(key)
        elif isinstance(answer, bool):
            assert answers.setdefault(key, answer) == answer, "a repeat got another answer"
            spans += [(when, key)] * (answer and kind == "decide")
    stored = state["by_id"]
    assert all(stored[key]["answer"] == answer for key, answer in answers.items()), "an answer was lost"
    assert not refused & stored.keys() and state["decided"] == len(stored)
    holding = {key for key, record in stored.items() if record["holds"]}
    assert not holding & cancelled and {key for _, key in spans} - cancelling.keys() <= holding

    def nights(key):
        return range(start := request_of(key)["start"], start + request_of(key)["length"])

    used = collections.Counter(str(night) for key in holding for night in nights(key))
    assert used == state["used"] and max(used.values()) <= ROOMS
    held = collections.Counter()  # from each answer until its cancellation is first asked for
    ends = [(cancelling[key], key, -1) for _, key in spans if key in cancelling]
    for _, key, change in sorted([*((when, key, 1) for when, key in spans), *ends]):
        held.update(dict.fromkeys(nights(key), change))
        assert all(held[night] <= ROOMS for night in nights(key)), "a night was oversold"
    return {"ids": len(stored), "cancelled": len(cancelled), "refused for a full disk": len(refused)}


def run(operations, folder):
    untrained(Reservations(capacity=ROOMS)).save(folder)
    told, processes = crowded(onlineco.load_policy(folder, state=folder / "state.json"), operations)
    final = onlineco.load_policy(folder, state=folder / "state.json").state
    return audit(told, final) | {"kills": processes}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[2] if sys.argv[2:] else None) as made:
        print(json.dumps(run(int(sys.argv[1]), Path(made))))
