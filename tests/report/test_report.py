import csv
import shutil

import numpy as np
import pytest
from helpers import BRIEF, SMALL_KNAPSACK, events_of, rows_of
from scipy import stats

import onlineco
from onlineco import cli
from onlineco.report import runs
from onlineco.report.runs import find_runs, group

NAME = "=1+1 <script>$x_$"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    root = tmp_path_factory.mktemp("sweep")
    runs = {
        **{f"seed{seed}": (f"seed={seed}",) for seed in range(3)},
        "other-lr": ("npg.lr=0.05",),
        "reg": ("mode=direct_reg",),
        "knapsack": (*SMALL_KNAPSACK, "name=okd", "iterations.final=3"),
    }
    for folder, overrides in runs.items():
        common = (*BRIEF, f"name='{NAME}'", "env.n=6", "mode=direct", "iterations.final=1000", "log.every=10")
        onlineco.train(*common, "npg.batch_size=100", *overrides, folder=root / folder)
    for copy in ("unfinished", "zcopy", "damaged"):
        shutil.copytree(root / "seed0", root / copy)
    (root / "unfinished" / "summary.json").unlink()
    (root / "damaged" / "metrics.csv").write_text("phase,itera")
    (root / "failed").mkdir()
    (root / "failed" / "failure.txt").write_text("env.n is <wrong>\n")
    cli.main(["report", str(root)])
    return root


def test_the_table_averages_seeds_and_nothing_else(sweep):
    with (sweep / "report" / "table.csv").open() as file:
        table = {row["setup"]: row for row in csv.DictReader(file) if row["experiment"] == f"'{NAME}"}
    assert {setup: row["seeds"] for setup, row in table.items()} == {
        "direct (npg.lr=0.2)": "3",
        "direct (npg.lr=0.05)": "1",
        "direct_reg (npg.lr=0.2)": "1",
    }
    row, runs = table["direct (npg.lr=0.2)"], [rows_of(sweep / f"seed{seed}") for seed in range(3)]
    values = [float(rows[-1]["reward"]) for rows in runs]
    curves = [[float(r["reward"]) for r in rows] for rows in runs]
    goal = 0.95 * 77 / 180
    reached = [6000 * next(k for k in range(92) if min(c[k], np.mean(c[k : k + 10])) >= goal) for c in curves]
    assert float(row["share_of_optimum"]) == pytest.approx(np.mean(values) * 180 / 77)
    assert float(row["value"]) + float(row["value_ci95"]) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval().high
    )
    assert int(row["samples_to_95"]) == sorted(reached)[1]


def test_with_one_seed_the_band_is_the_sampling_error(sweep):
    (setup,) = next(each for each in group(find_runs(sweep)[0]) if each.title == "okd").setups
    _, _, reward, half_width = runs.curve(setup, "reward")
    np.testing.assert_allclose(half_width, 1.96 * np.sqrt(reward * (1 - reward) / 511))


def test_the_page_is_self_contained_and_names_what_it_left_out(sweep):
    page = (sweep / "report" / "index.html").read_text()
    assert page.count("<img") == page.count('src="data:image/png') == 5
    assert "<script>" not in page
    for note in (
        "unfinished: unfinished",
        "failed: env.n is &lt;wrong&gt;",
        "zcopy: the same settings",
        "damaged: ",
    ):
        assert note in page
    for suffix in ("png", "pdf"):
        assert {f"okd.{suffix}", f"okd.policy.{suffix}"} <= {
            path.name for path in (sweep / "report").iterdir()
        }


def test_tensorboard_gets_curves_the_policy_and_hparams(sweep):
    tags = {tag for tag, _, _ in events_of(sweep / "knapsack")}
    assert {
        "final/reward",
        "final/ln_kappa",
        "final/avg_err",
        "policy",
        "_hparams_/session_start_info",
    } <= tags


def test_a_folder_without_runs(tmp_path):
    with pytest.raises(SystemExit, match="there are no runs below"):
        cli.main(["report", str(tmp_path)])


def test_the_theorem7_command(tmp_path):
    cli.main(["theorem7", str(tmp_path), "--max-n", "50"])
    with (tmp_path / "theorem7.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 30
    for row in rows:
        for sampler in ("curl", "naive"):
            assert float(row[f"ln_kappa_{sampler}"]) == pytest.approx(float(row[f"ln_k_{sampler}"]))
    assert (tmp_path / "theorem7.png").exists()
