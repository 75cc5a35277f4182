"""`onlineco check`."""

from argparse import Namespace

from onlineco.cli.arguments import parse_settings
from onlineco.contract.task import Task
from onlineco.core.errors import section
from onlineco.core.nested import assign
from onlineco.core.validation import validated
from onlineco.evaluation.checker import check_with
from onlineco.serving import descriptions
from onlineco.training.settings import FeatureChoice


def run(options: Namespace) -> None:
    settings = parse_settings(options.settings, ("env", "features"))
    with section("env"):
        problem = descriptions.build(assign({"_target_": options.problem, "n": 20}, settings["env"]))
    choices = []
    if settings["features"]:
        chosen = validated(
            FeatureChoice, {"kind": "polynomial", "degree": None, **settings["features"]}, "features"
        )
        own = (
            None if isinstance(chosen.kind, str) else descriptions.part_from(chosen.kind, "features.kind")[1]
        )
        choices.append(descriptions.FeatureSet(chosen.kind, chosen.degree, own))
    for advice in check_with(Task(problem), *choices):
        print(f"advice: {advice}")
    print(f"{type(problem).__name__} is ready to train.")
