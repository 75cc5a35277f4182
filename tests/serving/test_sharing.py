"""Processes that share a state decide as one, and those that share none are stopped."""

import json
import os
import pickle
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import crowd
import pytest
from helpers import untrained
from test_manual import example

import onlineco
from onlineco import UserError
from onlineco.problems import Knapsack


def in_a_fork(work):
    """Its exit status is what the work gives, or 99 for a refusal."""

    def child():
        try:
            os._exit(work())
        except UserError as error:
            os._exit(99 if "another process" in str(error) else 98)

    (process := crowd.FORK.Process(target=child)).start()
    process.join()
    return process.exitcode


@pytest.fixture
def folder(tmp_path):
    untrained(Knapsack(n=100, budget=2)).save(tmp_path)
    return tmp_path


def sales(policy):
    return sum(policy.decide(size=1, value=1) for _ in range(5))


def test_after_a_fork_a_policy_needs_a_state_of_its_own(folder):
    policy = onlineco.load_policy(folder)
    assert in_a_fork(lambda: sales(policy)) == 99
    assert in_a_fork(lambda: setattr(policy, "state", {"by_id": {}}) or sales(policy)) == 99
    assert in_a_fork(lambda: policy.reset() or sales(policy)) == 2
    assert in_a_fork(lambda: setattr(policy, "state", {"state": {"used": 1}}) or sales(policy)) == 1
    assert sales(policy) == 2


def test_forks_copies_and_the_command_sell_one_stock(folder, stream):
    policy = onlineco.load_policy(folder, state=folder / "state.json")
    assert [in_a_fork(lambda: sales(policy)) for _ in range(3)] == [2, 0, 0]
    (copy := pickle.loads(pickle.dumps(policy))).reset()
    assert stream(policy, ["id,size,value", "a,1.5,1"], "--state", folder / "state.json") == ["accept"]
    assert sales(copy) == 0 and policy.cancel("a") and sales(copy) == 2


def test_a_state_that_has_gone_is_not_handed_out_again(folder):
    policy = onlineco.load_policy(folder, state=folder / "state.json")
    (folder / "state.json").unlink()
    with pytest.raises(UserError, match="cannot read"):
        sales(policy)


def test_eight_processes_with_kills_and_a_full_disk_lose_nothing(tmp_path):
    found = crowd.run(800, tmp_path)
    assert found["ids"] > 300 and found["cancelled"] > 20 and found["refused for a full disk"]


def test_the_manuals_service_sells_its_stock_once(folder):
    (folder / "service.py").write_text(example("serving", "Flask"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/decide"
        command = [sys.executable, "-m", "gunicorn", "--workers=3", "--preload", "service:app"]
        options = {"cwd": folder, "pass_fds": [listener.fileno()]}
        with subprocess.Popen([*command, f"--bind=fd://{listener.fileno()}"], **options) as server:

            def ask(number):
                body = json.dumps({"id": number, "size": 0.25, "value": 1}).encode()
                request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
                opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                time.sleep(0.01)
                return json.load(opener.open(request, timeout=200))["decision"]

            try:
                answers = list(ThreadPoolExecutor(6).map(ask, [*range(20)] * 2))
            finally:
                server.terminate()
    assert answers[:20] == answers[20:] and sum(answers[:20]) == 8
