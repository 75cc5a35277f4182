import gc
import io
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

# Kernels are known by their code, so they may be kept from run to run. Remembered results may not.
CACHE = Path(__file__).parents[1] / ".pytest_cache" / "onlineco"
if "PYTEST_XDIST_WORKER" not in os.environ:
    for remembered in CACHE.glob("*.json"):
        remembered.unlink(missing_ok=True)
os.environ["ONLINECO_CACHE"] = str(CACHE)  # the commands that tests start inherit these
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Or the collector would walk through all of PyTorch and Lightning again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def engine():
    from onlineco.compiler.engines import make_engine

    return make_engine("numba")


@pytest.fixture
def train(tmp_path):
    """A short run with few evaluation episodes. Later overrides replace earlier ones."""
    from helpers import BRIEF

    import onlineco

    def run(*overrides, folder="run"):
        return onlineco.train(*BRIEF, *overrides, folder=tmp_path / folder)

    return run


@pytest.fixture
def untaught(monkeypatch):
    """Training starts at random play, with no scout and no imitation."""
    from onlineco.learning import starting

    monkeypatch.setattr(starting, "started", lambda plan, progress, engine: progress)


@pytest.fixture
def change_recipes(monkeypatch):
    """`Recipe.changed`, for every family."""
    from onlineco.learning.recipe import FAMILIES

    def change(part, **numbers):
        for name, recipe in FAMILIES.items():
            monkeypatch.setitem(FAMILIES, name, recipe.changed(part, **numbers))

    return change


@pytest.fixture
def short_search(change_recipes):
    """At the end of a run with limits."""
    change_recipes("limits", rounds=((4, 8, 1),), flips=(4, 1.5))


@pytest.fixture
def stream(tmp_path, monkeypatch, capsys):
    """`onlineco decide` with that policy, on a header and rows. Gives the answers without row numbers."""
    from onlineco.cli import main

    def run(policy, lines, *options):
        policy.save(path := tmp_path / "streamed.json")
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(lines).encode())))
        capsys.readouterr()
        try:
            main(["decide", str(path), *map(str, options)])
        except SystemExit as error:
            if "could not be decided" not in str(error):
                raise
        return [line.partition(",")[2] for line in capsys.readouterr().out.splitlines()[1:]]

    return run


@pytest.fixture(scope="session", autouse=True)
def real_pixels():
    """A run's picture takes longer than most runs here, so it is blank. This is what would draw it."""
    from onlineco.report import pictures

    real, pictures.pixels = pictures.pixels, lambda *_: np.ones((1, 1, 3))
    return real
