"""A run knows what it is, and says which settings have no effect."""

import pytest
import torch
from helpers import BRIEF, DATA, PARKING, SMALL_KNAPSACK

import onlineco
from onlineco import UserError, cli
from onlineco.experiment import app as config
from onlineco.experiment.trainer import prepared
from onlineco.learning.settings import Job, Settings
from onlineco.policies import records
from onlineco.problems import DecisionKnapsack

SOURCE = """
from dataclasses import dataclass
from onlineco import Problem

PRICE = 1

def pay(offer):
    return PRICE * offer

@dataclass(frozen=True, kw_only=True)
class Sale(Problem):
    fee: float = 0.0

    def arrive(self, t, state, draw):
        return (draw(),)

    def observe(self, t, state, arrival):
        return arrival

    def step(self, state, arrival, accept):
        return state, accept * (pay(arrival[0]) - self.fee), accept
"""


def test_an_edited_problem_is_not_taken_for_the_old_one(train, tmp_path, capsys, caplog):
    path = tmp_path / "sale.py"
    run = ("env=custom", f"env._target_={path}:Sale", "env.n=4", "mode=direct")
    path.write_text(SOURCE)
    train(*run)
    path.write_text(
        f"# A comment.\n\n{SOURCE}\nclass Other: ...\n".replace("accept):", 'accept):\n        "Sell."')
    )
    train(*run)
    assert "already finished" in capsys.readouterr().out
    for old, new, message in (
        ("- self.fee", "+ self.fee", "before the code of env changed"),
        ("PRICE = 1", "PRICE = 2", "before the code of env changed"),
        ("float = 0.0", "float = 0.1", "env.fee=0.0, not 0.1"),
        ("PRICE * offer", "PRICE - offer", "before the code of env changed"),
    ):
        path.write_text(SOURCE.replace(old, new))
        with pytest.raises(UserError, match=message):
            train(*run, "iterations.final=9")
    cli.main(["evaluate", str(tmp_path / "run"), "--problem", f"{path}:Sale", "--episodes", "1"])
    assert "the code of Sale has changed" in caplog.text
    with pytest.raises(SystemExit, match=r"is for sale\.Sale, not Parking"):
        cli.main(["evaluate", str(tmp_path / "run"), "--problem", PARKING])
    cli.main(["report", str(tmp_path), "--problem", f"{path}:Sale"])
    assert (tmp_path / "report" / "custom.policy.png").exists()


def test_a_policy_does_not_open_under_a_subclass(tmp_path):
    with pytest.raises(UserError, match="not DecisionKnapsack"):
        onlineco.load_policy(DATA / "format-1" / "knapsack-fast", problem=DecisionKnapsack)


@pytest.mark.parametrize(
    ("overrides", "warning"),
    [
        ("+recipe=fast env.n=20 warmup.n=7", "warmup.n has no effect"),
        ("mode=direct curriculum=multi_step", "iterations.warmup, curriculum have no effect"),
        ("npg.solver=exact npg.damping=1", "npg.damping has no effect"),
        ("reg.clip=3", "reg.clip has no effect"),
        ("data.holdout=0.1", "data.holdout has no effect"),
        ("mode=curl_reg reg.coef=0", "make this run curl"),
        ("curriculum=auto", "trains as direct does"),
        ("mode=fix_samp_curl iterations.warmup=0", "trains as naive_samp does"),
    ],
)
def test_a_setting_without_effect_is_warned_about(caplog, overrides, warning):
    words = [*BRIEF, "env.n=12", *overrides.split()]
    job = Job(config.compose(words), config.typed_keys(words))
    prepared(job, Settings(**job.config), is_new=True)
    assert warning in caplog.text


def test_sound_settings_get_no_warning(train, capsys):
    verdict = train(*SMALL_KNAPSACK)["verdict"]  # on a policy that has hardly been trained
    assert capsys.readouterr().out.count("Warning") == len(verdict)


def test_a_fixed_sampler_without_a_curriculum_is_refused(train):
    with pytest.raises(UserError, match="would have no sampler"):
        train("mode=fix_samp_curl", "curriculum=auto", "env.n=15")


def test_lost_files_are_restored(train, tmp_path):
    train("env.n=5")
    files = {name: (tmp_path / "run" / name).read_bytes() for name in ("policy.json", "metrics.csv")}
    for name, content in files.items():
        (tmp_path / "run" / name).unlink()
        train("env.n=5")
        assert (tmp_path / "run" / name).read_bytes() == content


def test_a_run_that_asked_for_triton_has_asked_for_nvrtc():
    old = torch.load(DATA / "format-4" / "discount" / "unfinished" / "checkpoint.pt")
    old["settings"]["engine"] = "triton"
    assert records.upgraded(records.CHECKPOINT, DATA, old)["settings"]["engine"] == "nvrtc"


def test_a_change_of_engine_under_auto_is_said(train, tmp_path, capsys):
    train("env.n=5")
    content = torch.load(tmp_path / "run" / "checkpoint.pt")
    content["progress"]["engine"] = "triton on cuda"
    torch.save(content, tmp_path / "run" / "checkpoint.pt")
    train("env.n=5", "iterations.final=4")
    assert "until now this run used engine triton on cuda" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("override", "value"),
    [
        *(
            (f"data.file={x}", x)
            for x in ("März.csv", "export (1).csv", "a,b.csv", "it's.csv", "C:\\logs\\a b.csv")
        ),
        *((f"data.value={x}", x) for x in ("Gebühr", "2024.10", "% margin", "Price [$]", "true", "Room #")),
        ("curriculum.path=sweep/curl-env.n=12,npg.lr=0.1", "sweep/curl-env.n=12,npg.lr=0.1"),
        ("data.value='a b'", "a b"),
        ("data.value=null", None),
    ],
)
def test_names_count_as_typed(override, value):
    group, key = override.partition("=")[0].split(".")
    assert config.compose([*BRIEF, "curriculum=saved", override])[group][key] == value


def test_a_sweep_over_names_stays_a_sweep_with_its_old_folder_names():
    assert config.as_typed("data.file=a.csv,b.csv", is_sweep=True) == "data.file=a.csv,b.csv"
    assert config.as_typed("data.file=März.csv,b.csv", is_sweep=True) == "data.file='März.csv','b.csv'"
