import os
import tempfile

import numpy as np
import pytest
import torch
from hypothesis import settings

# Set before Triton is imported, and inherited by the commands that tests start.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
_cache = tempfile.TemporaryDirectory(prefix="onlineco-tests-")
os.environ["ONLINECO_CACHE"] = os.environ["TRITON_CACHE_DIR"] = _cache.name
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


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
def no_pictures(monkeypatch):
    from onlineco.report import pictures

    monkeypatch.setattr(pictures, "pixels", lambda *_: np.ones((1, 1, 3)))  # they take longer than these runs
