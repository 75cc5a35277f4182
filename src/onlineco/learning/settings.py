"""Hydra's config as typed, checked settings. conf/ holds the defaults and their meanings."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

import yaml
from pydantic import AfterValidator, Field, WrapValidator, model_validator

from onlineco.contract.aim import Aim
from onlineco.contract.problem import MAX_STEPS, Problem
from onlineco.core.errors import Checked
from onlineco.core.rng import MAX_SEED
from onlineco.learning.recipe import TUNED
from onlineco.learning.sampler import MAX_LANES
from onlineco.policies.basis import MAX_FEATURES
from onlineco.policies.features import FEATURE_KINDS
from onlineco.policies.records import SAMPLERS
from onlineco.tables.source import DataSource

_PACKAGE = Path(__file__).resolve().parents[1]
_IS_A_WHEEL = (_PACKAGE / "conf").is_dir()
CONF = (_PACKAGE if _IS_A_WHEEL else _PACKAGE.parents[1]) / "conf"
FREE_KEYS = ("iterations.final", "threads", "checkpoint.seconds", "quiet")  # they change no result so far
MAX_ITERATIONS = 10**9

T = TypeVar("T")
Tuned = Annotated[T, WrapValidator(lambda value, check: value if value == TUNED else check(value))]
Count = Annotated[int, Field(ge=0, le=MAX_ITERATIONS)]
Episodes = Annotated[int, Field(ge=1, le=MAX_LANES)]


LATE_OBSTACLE = "not compiled since"


class Job(NamedTuple):
    """What a run is asked to do."""

    config: dict[str, Any]  # as composed
    typed: Mapping[str, Any]  # the keys and groups that the user gave, rather than a default
    problem: Problem | None = None  # from Python, in place of `env`
    frame: Any = None  # from Python, in place of `data.file`
    start: Any = None  # from Python: a rule, a stored policy or a baseline's name
    obstacle: str | None = None  # to compiling it, which an earlier try has met


def fast_config() -> dict[str, Any]:
    """What Hydra composes for `env=custom +recipe=fast`, in a tenth of the time that it takes to import."""

    def read(name: str) -> dict[str, Any]:
        content = yaml.safe_load((CONF / f"{name}.yaml").read_bytes())
        return {key: value for key, value in content.items() if key not in ("defaults", "hydra")}

    groups = {"sampler": "warm_start", "reg": "none", "curriculum": "auto"}
    config = read("config") | {group: read(f"{group}/{name}") for group, name in groups.items()}
    return assign(config | read("env/custom"), dict(flatten(read("recipe/fast"))))


def _name_or_own(*names: str) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if isinstance(value, str) and value not in names and {".", ":"} & set(value):
            return {"_target_": value}
        if value not in names and isinstance(value, str | int | float | list | None):
            raise ValueError(f"must be one of {', '.join(names)} or your own FILE.py:NAME, not {value!r}")
        return value

    return check


def _steps_or_auto(value: Any) -> Any:
    if value not in (None, "auto") and not (type(value) is int and 1 <= value <= MAX_STEPS):
        raise ValueError(f"must be null, auto or a number of steps from 1 to {MAX_STEPS:,}, not {value!r}")
    return value


class Sampler(Checked):
    states: Literal["current", "naive", "curriculum"]
    start: Literal["zero", "curriculum"]

    @model_validator(mode="after")
    def _is_in_table_1(self) -> Self:
        if (self.states, self.start) not in SAMPLERS.values():
            raise ValueError(f"start must be zero, since states is {self.states}")
        return self

    @property
    def uses_curriculum(self) -> bool:
        return "curriculum" in (self.states, self.start)


class Reg(Checked):
    coef: Annotated[float, Field(ge=0, le=100)]
    clip: Annotated[float, Field(ge=0, le=10**6)]


class Curriculum(Checked):
    kind: Literal["single_step", "multi_step", "auto", "random_threshold", "saved"]
    path: Annotated[str, Field(strict=False, coerce_numbers_to_str=True)] | None = None
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    work: Tuned[Annotated[int, Field(ge=1, le=10**9)] | None] = None

    @model_validator(mode="after")
    def _has_its_policy(self) -> Self:
        if self.kind == "saved" and self.path is None:
            raise ValueError("path must name a policy.json")
        return self


class Iterations(Checked):
    warmup: Tuned[Count]
    final: Tuned[Count]
    check_every: Tuned[Annotated[int, Field(ge=1, le=1000)] | None]
    warmup_check_every: Tuned[Annotated[int, Field(ge=1, le=1000)] | None]
    patience: Tuned[Annotated[int, Field(ge=1, le=MAX_ITERATIONS)]]


class Learner(Checked):
    lr: Tuned[Annotated[float, Field(gt=0, le=10**6)]]
    batch_size: Episodes | None
    radius: Tuned[Annotated[float, Field(gt=0, le=10**9)]]
    solver: Annotated[Any, AfterValidator(_name_or_own("damped", "exact", "kl"))]
    estimator: Annotated[Any, AfterValidator(_name_or_own("auto", "coin", "paired", "undecided", "twins"))]
    damping: Tuned[Annotated[float, Field(ge=1e-14, le=10**6)]]
    half_life: Tuned[Annotated[float, Field(ge=1, le=MAX_ITERATIONS)] | None]
    average: bool
    reuse_endings: bool | None
    reach: Tuned[Annotated[Any, AfterValidator(_steps_or_auto)]]


class FeatureChoice(Checked):
    kind: Annotated[Any, AfterValidator(_name_or_own("auto", *FEATURE_KINDS))]
    degree: Annotated[int, Field(ge=1, le=MAX_FEATURES)] | None
    units: Annotated[int, Field(ge=1, le=MAX_FEATURES)] | None = None
    names_options: bool | None = None


class Log(Checked):
    every: Tuned[Annotated[int, Field(ge=1, le=MAX_ITERATIONS)]]
    diagnostics: bool
    comparator: Literal["reference", "optimum"]
    bound: bool
    episodes: Tuned[Episodes | None]
    final_episodes: Episodes | None


class Checkpointing(Checked):
    seconds: Annotated[float, Field(ge=0, le=10**9)]


class Settings(Checked):
    name: Any
    seed: Annotated[int, Field(ge=0, le=MAX_SEED)]
    device: Literal["auto", "cpu", "cuda"]
    engine: Literal["auto", "torch", "numba", "nvrtc"]
    threads: Annotated[int, Field(ge=1, le=256)] | None
    target: Annotated[float, Field(ge=-1e15, le=1e15)] | None
    discount: Annotated[float, Field(gt=0, le=1)] | None
    at_most: dict[str, Annotated[float, Field(ge=-1e15, le=1e15)]] | None
    per: str | None
    seconds: Annotated[float, Field(gt=0, le=10**9)] | None
    fallback: bool
    quiet: bool
    env: dict[str, Any]
    warmup: dict[str, Any]
    data: DataSource
    sampler: Sampler
    reg: Reg
    curriculum: Curriculum
    iterations: Iterations
    npg: Learner
    features: FeatureChoice
    log: Log
    checkpoint: Checkpointing

    @property
    def aim(self) -> Aim:
        return Aim(self.target, self.discount, self.at_most, self.per)

    @property
    def is_on_policy(self) -> bool:
        """Whether the learner samples for itself, and without an entropy term."""
        return self.sampler.states == "current" and not self.reg.coef

    @property
    def hands_on(self) -> bool:
        """Whether a warm-up's policy may be the run's result."""
        return self.curriculum.kind == "auto" and self.sampler.start == "curriculum"

    @cached_property
    def by_key(self) -> dict[str, Any]:
        return dict(flatten(self.nested()))

    @property
    def mode(self) -> str:
        """Table 1's name for the sampler and λ, however they were chosen."""
        name = next(
            name for name, pair in SAMPLERS.items() if pair == (self.sampler.states, self.sampler.start)
        )
        return f"{name}_reg" if self.reg.coef else name


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def assign(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a nested config, with these values at their dotted keys."""
    found = dict(config)
    for key, value in changes.items():
        group, dot, rest = key.partition(".")
        inner = found.get(group)
        found[group] = assign(inner if isinstance(inner, dict) else {}, {rest: value}) if dot else value
    return found
