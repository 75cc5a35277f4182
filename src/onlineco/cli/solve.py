"""`onlineco solve`."""

from argparse import Namespace

from onlineco.cli.arguments import parse_settings
from onlineco.contract.aim import Aim
from onlineco.core.errors import section
from onlineco.core.nested import assign
from onlineco.evaluation.solving import solved
from onlineco.serving import descriptions

_MEASURES = {
    "total": "expected total reward",
    "discounted total": "expected discounted reward",
    "per step": "reward per step",
    "chance": "chance of the target",
}


def run(options: Namespace) -> None:
    settings = parse_settings(options.settings, ("env",))
    with section("env"):
        problem = descriptions.build(assign({"_target_": options.problem}, settings["env"]))
    saved, summary = solved(problem, Aim(options.target, options.discount))
    print(f"The optimal {_MEASURES[summary['measure']]} is {summary['value']:.9g}.")
    print(f"Solving took {summary['seconds']:.1f} s, for {summary['states']:,} states.")
    if options.save:
        saved.write(options.save)
        print(f"The policy is {options.save}")
