"""The Hydra application behind `onlineco train`: from the words that a user typed to a job."""

import contextlib
import hashlib
import multiprocessing
import os
import re
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from onlineco.core.errors import UserError
from onlineco.experiment import signals
from onlineco.learning.settings import CONF, FREE_KEYS, Job
from onlineco.policies import records
from onlineco.tables.source import TEXT_KEYS

_PLAIN_KEYS = ("experiment", "mode", "seed")
_TEXT_KEYS = (
    *(f"data.{key}" for key in TEXT_KEYS),
    "curriculum.path",
    "env._target_",
    "env.file",
    "hydra.run.dir",
    "hydra.sweep.dir",
)

_composing = threading.Lock()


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
    from onlineco.experiment.folder import run_in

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


def _job_folder(overrides: Sequence[str], *swept: str) -> str:
    """A sweep's folder for a job. It follows from the overrides, so a repeated sweep finds it again."""
    settings = typed_keys(overrides)
    parts = [
        settings.pop(key) if key != "seed" else f"seed{settings.pop(key)}"
        for key in _PLAIN_KEYS
        if key in settings
    ]
    rest = ",".join(
        f"{key}={value}" for key, value in sorted(settings.items()) if key not in FREE_KEYS or key in swept
    )
    readable = re.sub(r"[^\w.=,-]", "_", rest)[:80]
    if readable != rest:
        readable += "-" + hashlib.sha256(rest.encode()).hexdigest()[:8]
    return "-".join(filter(None, [*parts, readable])) or "run"


OmegaConf.register_new_resolver("job_folder", _job_folder, replace=True)


def keeping_sweeps_apart(arguments: Sequence[str]) -> list[str]:
    """A folder's name leaves out the keys that may change within a run, unless the sweep is over one."""
    typed = typed_keys(arguments)
    swept = [key for key in FREE_KEYS if {",", "("} & set(typed.get(key, ""))]
    if not swept or "hydra.sweep.subdir" in typed:
        return list(arguments)
    last = max(k for k, word in enumerate(arguments) if word.lstrip("+").partition("=")[0] in swept)
    subdir = f"hydra.sweep.subdir='${{job_folder:${{hydra.overrides.task}},{','.join(swept)}}}'"
    return [*arguments[:last], subdir, *arguments[last:]]


def typed_keys(overrides: Sequence[str]) -> dict[str, str]:
    return dict(override.lstrip("+").partition("=")[::2] for override in overrides)


def as_typed(override: str, is_sweep: bool = False) -> str:
    """Quote a file's or a column's name, if Hydra's grammar would refuse it or take it for something else."""
    key, _, text = override.partition("=")
    if is_column := key.lstrip("+").startswith("data.columns."):  # the config cannot list a problem's inputs
        key = f"++{key.lstrip('+')}"
        override = f"{key}={text}"
    if not (is_column or key.lstrip("+") in _TEXT_KEYS) or text == "null":
        return override
    is_one = key.startswith("hydra.") or text.startswith("[") or os.path.exists(text)  # noqa: PTH110
    is_list = is_sweep and not is_one
    with contextlib.suppress(HydraException):
        parsed = OverridesParser.create().parse_override(override)
        values = list(parsed.sweep_iterator()) if parsed.is_sweep_override() else [parsed._value]
        is_quoted = text.startswith(("'", '"')) or "${" in text
        if is_quoted or (values == (text.split(",") if is_list else [text])):
            return override
    names = text.split(",") if is_list else [text]
    return f"{key}={','.join(QuotedString(name, Quote.single).with_quotes() for name in names)}"


def compose(overrides: Sequence[str]) -> dict[str, Any]:
    # Hydra keeps one global instance, which may be that of the application that is calling us.
    with _composing:
        hydras, callers = GlobalHydra.instance(), GlobalHydra.instance().hydra
        hydras.clear()
        try:
            with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
                return plain(hydra.compose("config", [as_typed(word) for word in overrides]))
        except (HydraException, OmegaConfBaseException) as error:
            raise UserError(one_line(error)) from None
        finally:
            hydras.hydra = callers
            GlobalHydra.set_instance(hydras)


def plain(config: DictConfig) -> dict[str, Any]:
    plain = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    assert isinstance(plain, dict)
    return {str(key): value for key, value in plain.items()}


def one_line(error: Exception) -> str:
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
