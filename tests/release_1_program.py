"""Uses every public name, command, flag, config group and key that release 1's docs describe."""

import csv
import json
import os
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import onlineco
from onlineco import Problem, UserError, check_problem, load_policy, ops
from onlineco.gym import ProblemEnv
from onlineco.problems import AdWords, DecisionKnapsack, Knapsack, Secretary


@dataclass(frozen=True, kw_only=True)
class TwoShelves(Problem):
    goal: float = 1.0

    inputs = ("weight",)
    options = 2
    reward_scale = 1.0

    def start(self, draw):
        return 0.0, 0.0

    def arrive(self, t, state, draw):
        return (ops.lookup(np.array([[0, 0.25], [0, 0.5]]), ops.floor(2 * draw()), 1),)

    def observe(self, t, state, arrival):
        return tuple((ops.sqrt(arrival[0]), ops.log(ops.exp(load))) for load in state)

    def eligible(self, t, state, arrival):
        return tuple(load + arrival[0] <= 1 for load in state)

    def step(self, state: tuple[ops.Lanes, ...], arrival, accept):
        loads = tuple(ops.minimum(load + take * arrival[0], 1.0) for load, take in zip(state, accept))
        won = ops.maximum(*loads) >= self.goal
        return loads, ops.where(won, 1.0, 0.0), won

    def baselines(self):
        return {"left": lambda t, state, arrival: (arrival[0] > 0, ~(arrival[0] > 0))}

    def resized(self, n, **changes):
        return replace(self, n=n, **changes)

    def relaxed(self, fraction):
        return replace(self, goal=self.goal * fraction)


def command(line, **options):
    return subprocess.run(
        ["onlineco", *line.split()], check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


def train(line, folder):
    return onlineco.train(*BRIEF.split(), *line.split(), folder=folder)


BRIEF = (
    "device=cpu engine=torch iterations.warmup=2 iterations.final=2 npg.batch_size=8 log.episodes=8 "
    "log.final_episodes=8"
)
OWN = "release_1_program.py:TwoShelves"


def main():
    os.environ["ONLINECO_CACHE"] = "cache"
    summary = train(
        "env=secretary env.n=4 env.record_probs=[1,0.5,0.4,0.3] warmup.n=2 warmup.instance_seed=1 "
        "sampler=fixed "
        "reg=entropy reg.coef=0.02 reg.clip=9 curriculum=multi_step seed=1 threads=1 name=mine npg.lr=0.1 "
        "npg.radius=5 npg.solver=exact npg.estimator=paired npg.damping=1e-5 npg.half_life=null "
        "features.kind=one_hot "
        "features.degree=null log.every=1 log.diagnostics=true log.comparator=reference "
        "log.bound=true checkpoint.seconds=5",
        "runs/secretary",
    )
    assert (summary["mode"], summary["value_stderr"]) == ("fix_samp_curl_reg", 0)
    assert {
        "experiment",
        "mode",
        "seed",
        "engine",
        "device",
        "value",
        "value_stderr",
        "reference",
        "reference_value",
        "optimal_value",
        "optimal_error",
        "optimal_method",
        "gap",
        "ln_kappa",
        "kappa_limited",
        "avg_err",
        "held_out",
        "samples",
        "seconds",
        "versions",
        "settings",
    } <= summary.keys()
    with Path("runs/secretary/metrics.csv").open() as file:
        assert {"phase", "iteration", "samples", "n", "reward", "ln_kappa", "avg_err", "bound"} <= set(
            next(csv.reader(file))
        )
    train(
        "+experiment=sp_classical env.n=5 mode=fix_samp_curl curriculum=random_threshold "
        "curriculum.threshold=0.4",
        "a",
    )
    train("env.n=4 features.kind=one_hot curriculum=saved curriculum.path=runs/secretary/policy.json", "b")
    train(
        "env=decision_knapsack env.n=3 env.budget=1 env.target=1 env.size_weights=[1,2] "
        "env.value_weights=[2,1] warmup.n=2 "
        "warmup.budget=1 warmup.target=0.5 warmup.instance_seed=2 features.degree=2 log.comparator=optimum",
        "c",
    )
    train(
        "env=adwords env.n=3 env.advertisers=2 env.target=1 warmup.advertisers=2 mode=naive_samp", "adwords"
    )
    assert load_policy("adwords", seed=0).decide(bid_1=2, bid_2=3) is None

    Path("log.csv").write_text("hours;fee\n" + "1,5;20\n2;10\n3;50\n" * 10, encoding="utf-16")
    table = "data.file=log.csv data.holdout=0.3 data.decimal=comma data.encoding=utf-16"
    assert train(
        f"+recipe=fast env=knapsack env.n=3 env.budget=4 data.size=hours data.value=fee {table}", "table"
    )["held_out"]
    train(f"env.n=3 data.score=fee {table}", "d")
    policy = load_policy("table/policy.json")
    assert policy.decide(size=5, value=1) is False
    policy.reset()
    scores = json.loads(command("evaluate table --data log.csv env.budget=5 --json"))["scores"]
    assert [score["mean"] for score in scores if score["rule"] == "hindsight optimum"] == [70]
    assert "learned" in command("evaluate table --resample --episodes 8 --seed 1")
    assert (
        command("decide table data.encoding=utf-8 --seed 0", input="hours;fee\n9;1\n")
        == "row,decision\n2,reject\n"
    )
    assert any(Path("cache").iterdir())

    assert check_problem(TwoShelves(n=4)) == []
    assert "ready" in command(f"check {OWN} env.n=3")
    own = f"env=custom env._target_={OWN} env.n=4 +env.goal=0.75 warmup.n=2"
    command(f"train -m {BRIEF} {own} mode=curl seed=0,1 hydra.sweep.dir=sweep")
    (folder,) = Path("sweep").glob("curl-seed1-device=cpu,engine=torch,env=custom,*")
    assert load_policy(folder, problem=TwoShelves).decide(weight=0.5) in (0, 1, None)
    assert command(f"decide {folder} --problem {OWN}", input="weight\n2\n").endswith("2,nobody\n")
    command("report runs")
    command("theorem7 theorem --max-n 10 --threshold 0.3")
    assert all(
        Path(name).exists()
        for name in ("runs/report/index.html", "runs/report/table.csv", "theorem/theorem7.csv")
    )

    for problem in (
        Secretary(n=3),
        Knapsack(n=3, budget=1),
        DecisionKnapsack(n=3, budget=1, target=2),
        AdWords(n=3, advertisers=2, target=1),
    ):
        env = ProblemEnv(problem)
        observation, _ = env.reset(seed=0)
        assert observation[0] == np.float32(1 / 3) and env.step(0)[1:] == (0, False, False, {})
    assert Knapsack(n=3, budget=1).step((0.25,), (0.5, 2.0), True) == ((0.75,), 2, False)
    try:
        Secretary(n=0)
    except UserError:
        print(onlineco.__file__)


if __name__ == "__main__":
    main()
