"""The Hydra application behind `onlineco train`: composing, sweeping, and one-line errors."""

import contextlib
import hashlib
import multiprocessing
import os
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from onlineco.core.errors import UserError
from onlineco.storage import records
from onlineco.training import signals

_PACKAGE = Path(__file__).resolve().parents[1]
CONF = (
    _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
)  # wheel or checkout

_PLAIN_KEYS = ("experiment", "mode", "seed")
_UNNAMED_KEYS = ("iterations.final", "threads", "checkpoint.seconds")


def _job_folder(overrides: Sequence[str]) -> str:
    """A sweep's folder for a job. It follows from the overrides, so a repeated sweep finds it again."""
    settings = dict(override.lstrip("+").partition("=")[::2] for override in overrides)
    parts = [
        settings.pop(key) if key != "seed" else f"seed{settings.pop(key)}"
        for key in _PLAIN_KEYS
        if key in settings
    ]
    rest = ",".join(f"{key}={value}" for key, value in sorted(settings.items()) if key not in _UNNAMED_KEYS)
    readable = re.sub(r"[^\w.=,-]", "_", rest)[:80]
    if readable != rest:
        readable += "-" + hashlib.sha256(rest.encode()).hexdigest()[:8]
    return "-".join(filter(None, [*parts, readable])) or "run"


OmegaConf.register_new_resolver("job_folder", _job_folder, replace=True)


class _JobFailed(Exception):
    """Carries a sweep's folder back from a job, which may have run in another process."""


def train(*overrides: str, folder: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            config = _plain(hydra.compose("config", list(overrides)))
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_one_line(error, overrides)) from None
    from onlineco.training.run import run

    return run(config, Path(folder))


def main(arguments: Sequence[str]) -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # hands errors to the code below, instead of printing them
    sys.argv = ["onlineco train", *arguments]
    launched = time.time()
    try:
        with signals.passing_on():
            hydra.main(str(CONF), "config", version_base="1.3")(_job)()
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_one_line(error, arguments)) from None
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
    from onlineco.training.run import run

    launch = HydraConfig.get()
    folder, in_sweep = Path(launch.runtime.output_dir), launch.mode == RunMode.MULTIRUN
    try:
        run(_plain(config), folder, in_sweep)
    except Exception as error:
        is_users = isinstance(error, UserError | OmegaConfBaseException)
        message = _one_line(error, ()) if is_users else f"{type(error).__name__}: {error}"
        with contextlib.suppress(OSError):
            if in_sweep:
                (folder / records.FAILURE).write_text(f"{message}\n", encoding="utf-8")
            else:
                folder.rmdir()  # only if it is still the empty one that Hydra made
        if not in_sweep:
            raise
        if not is_users:
            sys.excepthook(type(error), error, error.__traceback__)
        raise _JobFailed(str(launch.sweep.dir), message) from None


def _plain(config: DictConfig) -> dict[str, Any]:
    plain = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    assert isinstance(plain, dict)
    return {str(key): value for key, value in plain.items()}


def _one_line(error: Exception, overrides: Sequence[str]) -> str:
    first = str(error).strip().splitlines()[0]
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return f"{group} has no option {name!r}; the choices are {', '.join(error.options or ['none'])}"
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} needs a value"
    if unknown := re.match(r"Could not override '(.*?)'", first):
        key = unknown[1]
        if (CONF / key).is_dir():
            return f"{key} needs a plus sign: +{key}=NAME"
        return f"{key} is not a setting here; see `onlineco train --help` (your own problem's keys need a +)"
    if isinstance(error, HydraException) and (override := getattr(error, "override", None)):
        return (
            f"cannot read {override!r}: {first}; quote a value that has spaces or commas, as in \"key='a b'\""
        )
    return first
