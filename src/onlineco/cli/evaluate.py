"""`onlineco evaluate`."""

import json
from argparse import Namespace

from onlineco.cli.arguments import aim_for, open_policy, open_rivals, warn_idle
from onlineco.core.errors import check_integer
from onlineco.core.rng import MAX_SEED
from onlineco.evaluation import scoring
from onlineco.report import terminal
from onlineco.serving.lineup import LEARNED, Lineup
from onlineco.storage import records


def run(options: Namespace) -> None:
    given = {
        key: value for key in ("episodes", "seed", "device") if (value := getattr(options, key)) is not None
    }
    how = scoring.Simulation(**given, resample=options.resample)
    check_integer("--episodes", 1 if how.episodes is None else how.episodes, 1, 10**7)
    check_integer("--seed", how.seed, 0, MAX_SEED)
    saved, task, source = open_policy(options, options.data)
    if source.file is None:
        keys = [word.partition("=")[0] for word in options.settings if word != "data.file=null"]
        idle = [key for key in keys if key.startswith("data.")]
        warn_idle(["--resample", *idle] if how.resample else idle, "there is no table")
    elif not how.resample:
        warn_idle([f"--{key}" for key in given], "a table is replayed; add --resample")
    scores = scoring.score(
        Lineup({LEARNED: saved, **open_rivals(options)}, aim_for(options, saved)), task, source, how
    ).as_json()
    if options.json:
        print(json.dumps(records.strict(scores), indent=2))
    else:
        terminal.show_scores(task.name, scores)
