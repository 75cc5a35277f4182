import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import KEY, PARKING, basis_of, on_rows
from sb3_contrib import MaskablePPO

from onlineco.contract.signatures import as_rule
from onlineco.contract.task import Task
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.simulator import Simulator
from onlineco.gym import ProblemEnv, ProblemVectorEnv
from onlineco.policies.descriptions import find_class
from onlineco.problems import AdWords, DecisionKnapsack, Knapsack, Secretary

ROWS = np.random.default_rng(0).random((40, 2)) * 50
PROBLEMS = [
    Secretary(n=6),
    on_rows(Secretary(n=6), ROWS[:, :1]),
    on_rows(Knapsack(n=6, budget=60), ROWS),
    DecisionKnapsack(n=6, budget=1.5, target=1.5, instance_seed=1),
    AdWords(n=6, advertisers=3, target=2),
    find_class(PARKING)(n=6),
]


@pytest.mark.parametrize("problem", PROBLEMS, ids=type)
def test_the_environments_play_the_same_task_within_tight_bounds(engine, problem):
    check_env(gymnasium.make("onlineco/Problem-v0", problem=problem, render_mode="ansi").unwrapped)
    cycle, envs = problem.options + 1, ProblemVectorEnv(problem, 20_000)
    observations, totals, seen = envs.reset(seed=0)[0], np.zeros(20_000), []
    finished = np.zeros(20_000, dtype=int)
    for _ in range(14):  # each lane's second episode begins by itself
        seen.append(observations)
        observations, rewards, ended, _, _ = envs.step(
            (observations[:, 0] * 6 - 1).round().astype(int) % cycle
        )
        totals, finished = totals + rewards * (finished == 1), finished + ended

    def in_turn(t, state, arrival):
        return t % 2 == 1 if cycle == 2 else t % cycle - 1

    expected = Simulator(
        engine,
        Evaluation(
            Task(problem), basis_of(problem, "polynomial", 1), KEY, as_rule(in_turn, Task(problem).choices)
        ),
        10**6,
    )()
    assert totals.mean() == pytest.approx(expected.value, abs=4 * totals.std() / np.sqrt(len(totals)))
    seen, space = np.concatenate(seen), envs.single_observation_space
    assert (space.low <= seen.min(0)).all() and (seen.max(0) <= space.high).all()
    assert (np.ptp(seen, axis=0) > 0.8 * (space.high - space.low))[1:].all()


def test_one_environment_is_a_batch_of_one():
    env, envs = ProblemEnv(PROBLEMS[3]), ProblemVectorEnv(PROBLEMS[3])
    observation, ended = env.reset(seed=3)[0], False
    assert observation.tolist() == envs.reset(seed=3)[0][0].tolist()
    while not ended:
        assert env.action_masks().tolist() == [True, observation[1] <= 1.5 * (1 - observation[3])]
        observation, reward, ended, _, _ = env.step(1)
        assert [x[0].tolist() for x in envs.step([1])[:3]] == [observation.tolist(), reward, ended]


@pytest.mark.parametrize(
    "name", [name for name in gymnasium.registry if name.startswith("onlineco/") and "Problem" not in name]
)
def test_registered_environments_can_be_rescaled_and_learned_with_masks(name):
    env = gymnasium.wrappers.RescaleObservation(gymnasium.make(name), np.float32(-1), np.float32(1))
    assert env.reset(seed=0)[0][0] == pytest.approx(2 / env.unwrapped.problem.n - 1)
    assert (
        MaskablePPO("MlpPolicy", env, n_steps=16, batch_size=16, n_epochs=1, device="cpu")
        .learn(16)
        .num_timesteps
        == 16
    )
    assert isinstance(gymnasium.make_vec(name, 3), ProblemVectorEnv)


def test_a_mask_resets_only_its_episodes_and_a_list_seeds_each():
    problem = Knapsack(n=5, budget=1)
    vector, twin = ProblemVectorEnv(problem, 3), ProblemVectorEnv(problem, 3)
    first, _ = vector.reset(seed=[7, 8, 9])
    assert first[1].tolist() == ProblemEnv(problem).reset(seed=8)[0].tolist()
    twin.reset(seed=[7, 8, 9])
    accept = np.ones(3, dtype=int)
    before, _ = vector.step(accept)[0], twin.step(accept)
    after, _ = vector.reset(seed=[None, 8, None], options={"reset_mask": np.array([False, True, False])})
    assert after.tolist() == [before[0].tolist(), first[1].tolist(), before[2].tolist()]
    assert vector.step(accept)[0][::2].tolist() == twin.step(accept)[0][::2].tolist()


@pytest.mark.parametrize("name", ["Knapsack", "Network", "BinPacking"])
def test_a_pickled_environment_goes_on_as_the_original_does(name):
    original = gymnasium.make(f"onlineco/{name}-v0").unwrapped
    original.reset(seed=0)
    original.step(0)
    twin, action = pickle.loads(pickle.dumps(original)), original.action_masks().nonzero()[0][-1]
    assert twin.render() == original.render()
    np.testing.assert_equal(twin.step(action), original.step(action))
