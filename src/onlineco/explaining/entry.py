"""What can be explained, and on which arrivals."""

from onlineco.contract.task import Task
from onlineco.core.errors import UserError, check_integer
from onlineco.data.source import DataSource
from onlineco.explaining.search import Explanation, explained
from onlineco.serving.saved import SavedPolicy
from onlineco.sources import read_to_score

_MOST_LEAVES = 64


def explanation_of(saved: SavedPolicy, task: Task, source: DataSource, leaves: int) -> Explanation:
    """A policy from a table is explained on episodes from that table, which is read again if need be."""
    check_integer("leaves", leaves, 1, _MOST_LEAVES)
    if task.obstacle:
        raise UserError(f"only a problem that compiles can be explained, and {task.name} does not")
    if task.is_endless:
        raise UserError(
            f"a policy for {task.name} is a list of prices, which `plot` and `onlineco report` show"
        )
    if source.file is not None and task.rows is None:
        task = read_to_score(task, source.after(saved.reading), None).fed(trained=True)
    return explained(saved, task, int(leaves))
