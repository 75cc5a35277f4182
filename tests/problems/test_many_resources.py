"""Networks, bin packing and AdWords, each against a plain twin."""

import functools
import gzip
import io
import json
import sys
from collections import Counter

import numpy as np
import pytest
from helpers import KEY, ROOT, answers, basis_of, learn

import onlineco
from onlineco import UserError, cli
from onlineco.contract.stepping import Stepper
from onlineco.contract.task import Task
from onlineco.core.rng import numpy_stream
from onlineco.evaluation.sources import replay
from onlineco.kit import Categories
from onlineco.policies.descriptions import find_class
from onlineco.problems import AdWords, BinPacking, Network

SHORT = {
    "device": "cpu",
    "npg.batch_size": 16,
    "iterations.warmup": 10,
    "iterations.final": 25,
    "log.final_episodes": 512,
}
FILE = """# periods
2

3
1 0 1
0 2 2
0 1 1
2
1 2 0 50.0
0 2 1 30
0\t[ 1 2 0 ]\t0.5\t[ 0 2 1 ]\t0.25
1\t[ 0 2 1 ]\t0.125\t[ 1 2 0 ]\t0.75
"""


def random_play(problem, lanes=20):
    """For each lane, its steps as (arrival, option, state, reward)."""
    moments = list(
        Stepper(Task(problem), basis_of(problem, "polynomial", 1).naive()).play(
            numpy_stream(KEY, lanes).words
        )
    )

    def own(x, lane):
        return (
            [own(each, lane) for each in x]
            if isinstance(x, tuple)
            else np.broadcast_to(x, lanes)[lane]
            if np.ndim(getattr(x, "storage", x)) < 2
            else x.storage[:, lane].tolist()
        )

    return [[own(x.step[1:5], lane) for x in moments if x.alive[lane]] for lane in range(lanes)]


def test_a_network_against_its_twin():
    usage, fares = np.random.default_rng(0).integers(0, 3, (12, 4)), np.arange(12.0) + 1
    for steps in random_play(
        Network(n=30, capacities=[9, 4, 0, 7], fares=fares, usage=usage, demand=[0.07] * 12)
    ):
        left = np.array([9, 4, 0, 7])
        for (product,), option, (state,), reward in steps:
            is_sold = option == 0 and product < 12 and (usage[product] <= left).all()
            left = left - usage[product] if is_sold else left
            assert (state, reward) == (left.tolist(), fares[product] if is_sold else 0)


def test_bin_packing_against_its_twin():
    for steps in random_play(BinPacking(n=40, capacity=12, min_size=2, max_size=9)):
        loads = []
        for (size,), level, (counts, listed, _, length), reward in steps:
            loads += [0] * int(level == 0)
            loads[loads.index(level)] += size
            assert max(loads) <= 12 and reward == -int(level == 0)
            assert counts == [Counter(loads)[k] * (k < 12) for k in range(13)]
            assert sorted(listed[:length]) == sorted({0, *(x for x in loads if x <= 10)})


def test_adwords_against_its_twin():
    budgets = np.linspace(0.2, 2, 30)
    for steps in random_play(AdWords(n=40, advertisers=30, budgets=budgets.tolist(), target=9)):
        left = budgets.copy()
        for bids, option, state, reward in steps:
            left[option] -= bids[option] * (option >= 0)
            assert (
                left.min() >= 0
                and state == pytest.approx(left)
                and reward == (budgets.sum() - left.sum() >= 9)
            )


def test_the_packing_baselines_against_explicit_bins():
    sizes, problem = (
        np.random.default_rng(0).integers(2, 15, (6, 60)),
        BinPacking(n=60, capacity=20, min_size=2),
    )

    def squares(loads):
        return sum(count**2 for load, count in Counter(loads).items() if 0 < load < 20)

    ranks = {
        "First Fit": lambda loads, k, size: k,
        "Best Fit": lambda loads, k, size: -loads[k],
        "Sum of Squares": lambda loads, k, size: (
            squares([x + size * (j == k) for j, x in enumerate(loads)]),
            -loads[k],
        ),
    }
    for name, player in Task(problem).baselines().items():
        used = []
        for run in sizes:
            loads = [0]
            for size in run:
                loads[
                    min(
                        (k for k, x in enumerate(loads) if x + size <= 20),
                        key=lambda k: ranks[name](loads, k, size),
                    )
                ] += size
                loads += [0] * int(loads[-1] > 0)
            used.append(1 - len(loads))
        assert replay(player, (sizes,), np.full(len(sizes), problem.n))[0].tolist() == used


def test_many_categories_have_their_chances_exactly():
    weights = np.random.default_rng(0).random((50, 23)) ** 4 * (np.arange(23) % 3 > 0)
    table = Categories(weights)
    kept, alias = table.kept_and_alias[:, ::2], table.kept_and_alias[:, 1::2].astype(int)
    given = [np.bincount(to, 1 - share, 23) for to, share in zip(alias, kept)]
    np.testing.assert_allclose((kept + given) / 23, weights / weights.sum(axis=1, keepdims=True), atol=1e-7)


def test_a_tiny_network_reaches_its_optimum_and_its_bounds_hold():
    problem = Network(n=24, legs=2, products=6, load=1.8, instance_seed=3)
    capacities, fares, usage, demand = problem.network

    @functools.cache
    def best(t, left):
        if t == 24:
            return 0
        wait, afters = best(t + 1, left), (np.array(left) - usage).tolist()
        return wait + sum(
            p * max(fare + best(t + 1, tuple(x)) - wait, 0)
            for p, fare, x in zip(demand[t], fares, afters)
            if min(x) >= 0
        )

    optimum = best(0, tuple(capacities.tolist()))
    assert answers(problem).optimum().value == pytest.approx(optimum, rel=1e-12)
    assert optimum < answers(problem).upper_bound().value < problem.planner.linear.bound
    scores = onlineco.evaluate(
        learn(problem, settings={"device": "cpu", "npg.batch_size": 64}), episodes=10**6
    )
    assert scores["learned"].mean > 0.995 * optimum
    assert scores["decomposition by leg"].mean > 0.97 * optimum > scores["first come, first served"].mean


def test_with_one_leg_the_decomposition_is_the_optimum():
    problem = Network(n=30, capacities=[7], fares=[10, 35, 40], usage=[[1], [2], [3]], demand=[0.4, 0.2, 0.1])
    assert answers(problem).upper_bound().value == pytest.approx(answers(problem).optimum().value)


def test_a_network_file_is_read_and_its_policy_decides_without_it(train, tmp_path, monkeypatch, capsys):
    (tmp_path / "rm (1).txt.gz").write_bytes(gzip.compress(FILE.replace("\n", "\r\n").encode()))
    summary = train("+recipe=fast", "env=network", f"env.file={tmp_path / 'rm (1).txt.gz'}")
    # Everything that fits is sold: 0.5·50 + 0.25·30 first, then 0.125·30, and 0.75·50 if the first leg
    # is free.
    assert summary["optimal_value"] == pytest.approx(32.5 + 3.75 + 0.5 * 37.5)
    (tmp_path / "rm (1).txt.gz").unlink()
    policy = onlineco.load_policy(tmp_path / "run")
    assert policy.problem.usage == [[1, 1, 0], [0, 1, 0]]
    assert [policy.decide(product=0), policy.decide(product=0), policy.decide(product=0, period=0)] == [
        True,
        False,
        True,
    ]
    assert json.dumps(policy.state["state"]) == '{"left": [0, 1, 1]}'
    with pytest.raises(UserError, match="product must be a whole number from 0 to 1"):
        policy.decide(product=2)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"period,product\n1,0\n0,0\n0,1\n")))
    with pytest.raises(SystemExit, match="row 4: period must be a whole number from 1 to 1"):
        cli.main(["decide", str(tmp_path / "run")])
    assert capsys.readouterr().out.endswith("2,accept\n3,accept\n")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0 2 2", "0 2 two", "line 6: expected a leg"),
        ("0 2 2", "1 0 2", "line 6: a leg must be listed once"),
        ("0 2 1 30", "0 3 1 30", "line 10: .* legs must be among"),
        ("0.75", "0.95", "line 12: the chances add up to 1.075"),
        ("\t[ 1 2 0 ]\t0.75", "", "line 12: expected period 1"),
        ("periods\n2", "periods\n3", "line 12: the file ends here"),
        ("periods\n2", "periods\n1", "line 12: there is more here"),
        ("\n3\n", "\n999999999\n", "line 4: the number of legs"),
    ],
)
def test_a_malformed_network_is_refused_with_its_line(tmp_path, old, new, message):
    (tmp_path / "rm.txt").write_text(FILE.replace(old, new))
    with pytest.raises(UserError, match=message):
        Network(file=str(tmp_path / "rm.txt"))


def test_packing_from_a_table_in_the_users_units(tmp_path):
    sizes = np.random.default_rng(0).choice([0.4, 0.5, 0.6, 0.7, 0.8], 600)
    (tmp_path / "t.csv").write_text("\n".join(["size", *map(str, sizes)]))
    learn(BinPacking(n=60, capacity=1.5), tmp_path / "t.csv", settings=SHORT).save(tmp_path)
    policy = onlineco.load_policy(tmp_path)
    scores = onlineco.evaluate(policy)
    assert (
        scores["Best Fit"].verdict == "better"
        and scores["learned"].mean <= scores["hindsight upper bound"].mean
    )
    bins = [policy.decide(size=size) for size in sizes[:60]]
    assert list(dict.fromkeys(bins)) == list(range(max(bins) + 1))
    assert np.bincount(bins, (sizes[:60] * 10).round()).max() == 15
    assert "to come" in policy.plot().axes[0].get_title()

    runs = "2\n a\n 1.5 3 1\n0.4\n0.5\n0.6\n b\n 1.5 3 2\n0.8\n0.8\n0.8\n"
    (tmp_path / "or.txt").write_text(runs)
    assert "Best Fit 33.33%" in "".join(
        onlineco.evaluate(policy, data=tmp_path / "or.txt").notes
    )  # 1 + 3 bins for 1 + 2
    for old, new, message in (
        ("0.5", "x", "line 5: expected a size"),
        ("1.5 3 2", "2 3 2", "line 8: the capacity is 2"),
        ("2\n a", "3\n a", "ends here"),
    ):
        (tmp_path / "or.txt").write_text(runs.replace(old, new))
        with pytest.raises(UserError, match=message):
            onlineco.evaluate(policy, data=tmp_path / "or.txt")


def test_the_max_call_example_nears_the_published_value_on_two_assets():
    problem = find_class(f"{ROOT / 'examples' / 'max_call.py'}:MaxCall")(n=9, assets=2)
    learned = onlineco.evaluate(
        learn(problem, settings={"device": "cpu", "npg.batch_size": 64}), episodes=10**6
    )["learned"]
    assert learned.mean > 0.99 * 13.902 and learned.low < 13.902
