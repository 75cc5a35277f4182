"""What the user sees while a stage trains: a progress bar, or plain lines without a terminal."""

import logging
import sys
import time
from datetime import timedelta
from typing import Self

from tqdm import tqdm

from onlineco.report.terminal import number
from onlineco.storage.records import Row
from onlineco.training.plan import Stage

log = logging.getLogger(__name__)

_PLAIN_LINES = 10
_PATIENCE = 500  # iterations without reward


class Display:
    def __init__(self, stage: Stage, done: int, reference: float | None, bar: bool, advice: str) -> None:
        self.stage, self.first, self.reference, self.advice = stage, done, reference, advice
        self.title = f"{stage.phase} (n = {stage.problem.n})"
        self.started, self.next_line = time.perf_counter(), done
        self.last_reward: int | None = done  # None once the user is warned
        self.bar = tqdm(
            desc=self.title,
            total=stage.iterations,
            initial=done,
            file=sys.stdout,
            bar_format="{desc} {bar:20} {n_fmt}/{total_fmt}{postfix}, {remaining} left",
            disable=not (
                bar and (sys.stdout.isatty() or type(sys.stdout).__module__.startswith("ipykernel"))
            ),
        )
        self.status = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.bar.close()

    def show(self, done: int, row: Row | None, sampler_rewarded: bool = False) -> None:
        total, now = self.stage.iterations, time.perf_counter()
        if row:
            self.status = f"reward {number(row['reward'])}  reference {number(self.reference)}"
            self._watch_reward(done, row["reward"], sampler_rewarded)
        if not self.bar.disable:
            self.bar.set_postfix_str(self.status, refresh=False)
            self.bar.update(done - self.bar.n)
        elif row and (done >= self.next_line or done == total):
            self.next_line = done + max(total // _PLAIN_LINES, _PATIENCE)
            left = timedelta(seconds=round((now - self.started) * (total - done) / max(done - self.first, 1)))
            log.info(
                f"{self.title}  {done}/{total}  {self.status}"
                + (f"  {left} left" if done > self.first else "")
            )

    def _watch_reward(self, done: int, reward: float, sampler_rewarded: bool) -> None:
        stage = self.stage
        if self.last_reward is None:
            return
        if sampler_rewarded or abs(reward) * stage.samples_per_iteration >= stage.problem.reward_scale:
            self.last_reward = done
        elif done - self.last_reward >= max(min(_PATIENCE, stage.iterations), 50):
            log.warning(
                f"Warning: for {done - self.last_reward} iterations the policy has earned next to no reward, "
                f"so there is little to learn from. Check that the goal can be reached, "
                f"and try {self.advice}."
            )
            self.last_reward = None
