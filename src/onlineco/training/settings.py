"""Hydra's config as typed, checked settings. conf/config.yaml holds the defaults and their meanings."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from onlineco.compiler.engines import DEVICES, ENGINES
from onlineco.core.errors import SettingError, check_choice, check_integer, check_number, section
from onlineco.core.rng import MAX_SEED
from onlineco.data.source import DataSource
from onlineco.learning.npg import SOLVERS
from onlineco.learning.programs import ESTIMATORS
from onlineco.models.bases import FEATURE_KINDS, MAX_FEATURES

MAX_ITERATIONS = 10**9
MAX_LANES = 10**7

_MODES = {
    ("current", "zero"): "direct",
    ("naive", "zero"): "naive_samp",
    ("current", "curriculum"): "curl",
    ("curriculum", "zero"): "fix_samp_curl",
}


def _check_flag(key: str, value: Any) -> None:
    if not isinstance(value, bool):
        raise SettingError(f"{key} must be true or false, not {value!r}")


@dataclass(frozen=True)
class Sampler:
    states: str
    start: str

    def __post_init__(self) -> None:
        check_choice("states", self.states, ("current", "naive", "curriculum"))
        check_choice("start", self.start, [start for states, start in _MODES if states == self.states])

    @property
    def uses_curriculum(self) -> bool:
        return "curriculum" in (self.states, self.start)


@dataclass(frozen=True)
class Reg:
    coef: float
    clip: float

    def __post_init__(self) -> None:
        check_number("coef", self.coef, 0, 100)
        check_number("clip", self.clip, 0, 1e6)


@dataclass(frozen=True)
class Curriculum:
    kind: str
    path: str | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, ("single_step", "multi_step", "auto", "random_threshold", "saved"))
        if self.kind == "saved" and self.path is None:
            raise SettingError("path must name a policy.json")
        if self.threshold is not None:
            check_number("threshold", self.threshold, 0, 1)


@dataclass(frozen=True)
class Iterations:
    warmup: int
    final: int

    def __post_init__(self) -> None:
        check_integer("warmup", self.warmup, 0, MAX_ITERATIONS)
        check_integer("final", self.final, 0, MAX_ITERATIONS)


@dataclass(frozen=True)
class Learner:
    lr: float
    batch_size: int | None
    radius: float
    solver: str
    estimator: str
    damping: float
    half_life: float | None

    def __post_init__(self) -> None:
        check_number("lr", self.lr, 1e-12, 1e6)
        if self.batch_size is not None:
            check_integer("batch_size", self.batch_size, 1, MAX_LANES)
        check_number("radius", self.radius, 1e-12, 1e9)
        check_choice("solver", self.solver, SOLVERS)
        check_choice("estimator", self.estimator, ESTIMATORS)
        check_number("damping", self.damping, 1e-14, 1e6)
        if self.half_life is not None:
            check_number("half_life", self.half_life, 1, MAX_ITERATIONS)


@dataclass(frozen=True)
class Features:
    kind: str
    degree: int | None

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, FEATURE_KINDS)
        if self.degree is not None:
            check_integer("degree", self.degree, 1, MAX_FEATURES)


@dataclass(frozen=True)
class Log:
    every: int
    diagnostics: bool
    comparator: str
    bound: bool
    episodes: int
    final_episodes: int

    def __post_init__(self) -> None:
        check_integer("every", self.every, 1, MAX_ITERATIONS)
        _check_flag("diagnostics", self.diagnostics)
        check_choice("comparator", self.comparator, ("reference", "optimum"))
        _check_flag("bound", self.bound)
        check_integer("episodes", self.episodes, 1, MAX_LANES)
        check_integer("final_episodes", self.final_episodes, 1, MAX_LANES)


@dataclass(frozen=True)
class Checkpointing:
    seconds: float

    def __post_init__(self) -> None:
        check_number("seconds", self.seconds, 0, 1e9)


@dataclass(frozen=True)
class Settings:
    name: str
    seed: int
    device: str
    engine: str
    threads: int
    env: dict[str, Any]
    warmup: dict[str, Any]
    data: DataSource
    sampler: Sampler
    reg: Reg
    curriculum: Curriculum
    iterations: Iterations
    npg: Learner
    features: Features
    log: Log
    checkpoint: Checkpointing

    def __post_init__(self) -> None:
        check_integer("seed", self.seed, 0, MAX_SEED)
        check_choice("device", self.device, DEVICES)
        check_choice("engine", self.engine, ENGINES)
        check_integer("threads", self.threads, 1, 256)
        for key in ("env", "warmup"):
            if not isinstance(getattr(self, key), dict):
                raise SettingError(f"{key} must be a group of settings, not {getattr(self, key)!r}")

    @property
    def mode(self) -> str:
        """Table 1's name for the sampler and λ, however they were chosen."""
        return _MODES[self.sampler.states, self.sampler.start] + ("_reg" if self.reg.coef else "")


T = TypeVar("T")


def parse(kind: type[T], config: Mapping[str, Any]) -> T:
    fields = {field.name: field for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    for key in config.keys() - fields.keys():
        raise SettingError(f"{key} is not a setting; the choices here are {', '.join(fields)}")
    values = dict(config)
    for key, field in fields.items():
        if key not in config and field.default is dataclasses.MISSING:
            raise SettingError(f"{key} needs a value")
        if isinstance(field.type, type) and dataclasses.is_dataclass(field.type):
            if not isinstance(config[key], Mapping):
                raise SettingError(f"{key} must be a group of settings, not {config[key]!r}")
            with section(key):
                values[key] = parse(field.type, config[key])
    return kind(**values)


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
