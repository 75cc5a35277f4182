"""Shares shards among processes, or among whatever else `joblib.parallel_config` names."""

import functools
import logging
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any

from onlineco.core.errors import UserError
from onlineco.core.targets import is_users

log = logging.getLogger(__name__)


class Workers:
    """Each shard is `function(*shared, *its own arguments)`."""

    def __init__(self, cores: int, *shared: Any) -> None:
        import joblib  # here, since `decide` needs no workers

        backend, wanted = joblib.parallel.get_active_backend()
        is_usual = isinstance(backend, joblib.parallel.LokyBackend) or backend.nesting_level
        self.count, self.shared = wanted or (cores if is_usual else -1), shared
        self.parcel = _packed(shared) if self.count != 1 else None

    def map(self, function: Callable[..., Any], shards: Sequence[tuple[Any, ...]]) -> list[Any]:
        import joblib

        if self.parcel is None or len(shards) == 1:
            return [function(*self.shared, *own) for own in shards]
        jobs = [joblib.delayed(_in_a_worker)(function, self.parcel, own) for own in shards]
        parallel = functools.partial(joblib.Parallel, self.count, batch_size=1, pre_dispatch="all")
        try:
            return parallel()(jobs)
        except BrokenExecutor:
            log.warning("Warning: a worker died, so its shards are played again.")
        try:
            return parallel()(jobs)
        except BrokenExecutor:
            raise UserError(
                "a worker died twice in a row: the simulator may crash, or memory be short. "
                "A run with a folder can be continued from its checkpoint"
            ) from None


def _packed(shared: Any) -> bytes | None:
    """With the user's own code, whose files another machine does not have."""
    import cloudpickle

    known = cloudpickle.list_registry_pickle_by_value()
    own = [
        x for name, x in list(sys.modules.items()) if is_users(name, "") and x.__name__ == name not in known
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(shared)
    except (pickle.PicklingError, TypeError) as error:
        log.info(f"One process plays this, since it cannot be sent to others: {error}.")
        return None
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


@functools.lru_cache(8)
def _unpacked(parcel: bytes, thread: int) -> Any:
    return pickle.loads(parcel)


def _in_a_worker(function: Callable[..., Any], parcel: bytes, own: tuple[Any, ...]) -> Any:
    return function(*_unpacked(parcel, threading.get_ident()), *own)
