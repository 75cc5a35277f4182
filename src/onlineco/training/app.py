"""The Hydra application behind `onlineco train`: sweeping, and one-line errors."""

import contextlib
import multiprocessing
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from onlineco.core.errors import UserError
from onlineco.storage import records
from onlineco.training import signals
from onlineco.training.config import as_typed, keeping_sweeps_apart, one_line, plain, typed_keys
from onlineco.training.settings import CONF, Job


class _JobFailed(Exception):
    """Carries a sweep's folder back from a job, which may have run in another process."""


def main(arguments: Sequence[str]) -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # hands errors to the code below, instead of printing them
    is_sweep = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    arguments = [as_typed(word, is_sweep) for word in arguments]
    sys.argv = ["onlineco train", *keeping_sweeps_apart(arguments)]
    launched = time.time()
    try:
        with signals.passing_on():
            hydra.main(str(CONF), "config", version_base="1.3")(_job)()
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(one_line(error)) from None
    except _JobFailed as error:
        # Hydra lets the other jobs finish, but then shows only the first failure.
        notes = [
            path
            for path in sorted(Path(error.args[0]).rglob(records.FAILURE))
            if path.stat().st_mtime >= launched - 2
        ]
        lines = [f"\n  {path.parent.name}: {path.read_text(encoding='utf-8').strip()}" for path in notes]
        raise UserError(
            f"{len(notes)} of the sweep's jobs failed:{''.join(lines)}" if notes else error.args[1]
        ) from None


def _job(config: DictConfig) -> None:
    if multiprocessing.parent_process():
        signals.unless_stopped(lambda: _run_job(config))
    else:
        _run_job(config)


def _run_job(config: DictConfig) -> None:
    from onlineco.training.folder import run_in

    launch = HydraConfig.get()
    folder, in_sweep = Path(launch.runtime.output_dir), launch.mode == RunMode.MULTIRUN
    try:
        run_in(folder, Job(plain(config), typed_keys(launch.overrides.task)), in_sweep=in_sweep)
    except Exception as error:
        is_users = isinstance(error, UserError | OmegaConfBaseException)
        message = one_line(error) if is_users else f"{type(error).__name__}: {error}"
        with contextlib.suppress(OSError):
            if in_sweep:
                (folder / records.FAILURE).write_text(f"{message}\n", encoding="utf-8")
            else:
                folder.rmdir()  # only if it is still the empty one that Hydra made
        if not in_sweep and is_users:
            raise SystemExit(f"error: {message}") from None  # or Hydra would add a line of its own
        if not in_sweep:
            raise
        if not is_users:
            sys.excepthook(type(error), error, error.__traceback__)
        raise _JobFailed(str(launch.sweep.dir), message) from None
