"""A log means the same in every kind of file, and a policy holds later inputs to how it was read."""

import gzip
import re
import uuid
import zipfile
from datetime import timedelta

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import learn, untrained
from pyarrow import parquet

import onlineco
from onlineco import UserError
from onlineco.contract.task import Task
from onlineco.evaluation.sources import read_source
from onlineco.problems import BinPacking, Knapsack, Network, Reservations
from onlineco.tables.arrivals import read_arrivals
from onlineco.tables.source import DataSource

ROOMS, PLUG = Reservations(capacity=2), Reservations(capacity=1, period="15min", unit="minute")
HEADER = "booked,start,length,value"
DAYS = np.arange(60)
LENGTHS, VALUES = 1 + DAYS % 3, 100.1 + DAYS
START = pd.Timestamp("2024-01-01") + pd.to_timedelta(DAYS, "D")
STAYS = pd.DataFrame(
    {"booked": START - pd.Timedelta(days=9), "start": START, "length": LENGTHS, "value": VALUES}
)
EXPECTED = np.column_stack([19_714 + DAYS, 19_723 + DAYS, LENGTHS, VALUES])  # 2024 began on day 19,723


def read(log, problem=ROOMS, **settings):
    is_file = hasattr(log, "suffix")
    source = DataSource(file=str(log) if is_file else "frame", **settings)
    return read_source(Task(problem), source, None if is_file else log).rows.values[:, :4]


def as_csv(path, log=STAYS, **options):
    log.to_csv(path / "log.csv", index=False, **options)
    return path / "log.csv"


def with_other_columns(path, kind):
    """Among them is one whose dates run backwards."""
    log = STAYS.assign(company=["Total", "BP", "Shell"] * 20, updated=START[::-1])
    odd = {"key": [uuid.UUID(int=k) for k in range(60)], "blob": [b"\xff"] * 60, "tags": [[1, 2]] * 60}
    match kind:
        case "csv" | "zip":
            log.to_csv(path := path / f"log.{kind}", index=False)
        case "xlsx":
            log.to_excel(path := path / "log.xlsx", index=False)
        case "parquet":
            parquet.write_table(
                pa.table({**log.astype({"value": "float32"}), **odd}), path := path / "log.pq"
            )
        case "pandas":
            others = {"month": START.to_period("M"), "mixed": [1, "a"] * 30, **odd}
            return log.assign(**others).set_index("booked", drop=False)
        case "polars":
            return pl.from_pandas(log).with_columns(
                pl.Series("tags", odd["tags"]), pl.col("start").cast(pl.Date)
            )
    return path


@pytest.mark.parametrize("kind", ["csv", "zip", "xlsx", "parquet", "pandas", "polars"])
def test_one_log_gives_the_same_rows_and_theta_in_every_form(tmp_path, kind):
    log = with_other_columns(tmp_path, kind)
    np.testing.assert_array_equal(read(log), EXPECTED)
    brief = {"iterations.warmup": 0, "iterations.final": 2, "log.final_episodes": 1, "device": "cpu"}
    first, second = (learn(ROOMS, x, quiet=True, settings=brief).theta for x in (STAYS, log))
    assert first.any() and first.tolist() == second.tolist()


def test_a_stay_may_have_an_end(tmp_path):
    left = START + pd.to_timedelta(LENGTHS, "D") + pd.Timedelta(hours=11)
    log = STAYS.drop(columns="length").assign(checkout=left)
    np.testing.assert_array_equal(read(as_csv(tmp_path, log), columns={"end": "checkout"}), EXPECTED)
    with pytest.raises(UserError, match=r"no column 'length'.*data\.columns\.end"):
        read(log)
    with pytest.raises(UserError, match="row 2: end lies before the start"):
        read(log.assign(end=STAYS.booked))


def test_a_length_may_be_a_duration(tmp_path):
    minutes = 53 + 40 * DAYS
    log = STAYS.assign(length=pd.to_timedelta(minutes, "min"))
    book = openpyxl.Workbook()
    for row in [list(log), *log.itertuples(index=False)]:
        book.active.append(row)
    book.save(tmp_path / "log.xlsx")
    for form in (log, pl.from_pandas(log), as_csv(tmp_path, log), tmp_path / "log.xlsx"):
        assert read(form, PLUG)[:, 2].tolist() == minutes.tolist()
    with pytest.raises(UserError, match="h:mm:ss"):
        read(STAYS.assign(length="1:30"), PLUG)
    hourly = untrained(Reservations(capacity=1, period="hour", dated=True))
    assert hourly.decide(start="2024-01-01 10:30", length=timedelta(hours=1), value=5)
    assert list(hourly.state["used"]) == ["2024-01-01T10:00:00", "2024-01-01T11:00:00"]


def test_times_that_could_be_misread(tmp_path):
    short = as_csv(tmp_path, date_format="%y-%m-%d")
    with pytest.raises(UserError, match=r"set data\.dates to day_first or year_first"):
        read(short)
    np.testing.assert_array_equal(read(short, dates="year_first"), EXPECTED)
    np.testing.assert_array_equal(read(as_csv(tmp_path, date_format="%d-%m-%y")), EXPECTED)
    hourly = read(as_csv(tmp_path, date_format="%Y%m%d"), Reservations(capacity=2, period="hour"))
    np.testing.assert_array_equal(hourly[:, :2], 24 * EXPECTED[:, :2])
    with pytest.raises(UserError, match="row 2: start looks like a Unix time"):
        read(STAYS.assign(booked=86_400 * EXPECTED[:, 0], start=86_400 * EXPECTED[:, 1]))


@pytest.mark.parametrize("result", ["<v>0</v>", "<v/>"])
def test_formulas_that_were_never_calculated(tmp_path, result):
    STAYS.assign(length="=1+1", spare="=2").to_excel(tmp_path / "first.xlsx", index=False)
    with zipfile.ZipFile(tmp_path / "first.xlsx") as old, zipfile.ZipFile(tmp_path / "log.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"<v ?/>|<v></v>", result.encode(), old.read(name)))
    with pytest.raises(UserError, match="row 2: length is a formula that was never calculated"):
        read(tmp_path / "log.xlsx")
    assert read(tmp_path / "log.xlsx", columns={"length": "value"})[:, 2].tolist() == VALUES.tolist()


def test_small_files_that_swell(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["Z1000000"] = "start", " "
    book.save(tmp_path / "far.xlsx")
    (tmp_path / "blank.gz").write_bytes(gzip.compress(b"\n" * 4_000_000))
    essay = pa.DictionaryArray.from_arrays(np.zeros(60, np.int32), ["x" * 2_000_000])
    parquet.write_table(pa.table({"essay": essay, **STAYS}), tmp_path / "wide.pq", store_schema=False)
    np.testing.assert_array_equal(read(tmp_path / "wide.pq"), EXPECTED)
    for name, message in (
        ("far.xlsx", "nearly empty"),
        ("blank.gz", "rows"),
        ("wide.pq", "'essay' holds more"),
    ):
        with pytest.raises(UserError, match=message):
            read(tmp_path / name, columns={"value": "essay"})


def test_a_policy_needs_the_columns_and_the_kind_of_times_that_it_trained_on(stream):
    policy = untrained(ROOMS, STAYS.assign(quantity=1))
    with pytest.raises(SystemExit, match="no column 'quantity'"):
        stream(policy, [f"{HEADER},qty", "2025-06-01,2025-07-04,1,250,4"])
    with pytest.raises(UserError, match="needs quantity, as in training"):
        policy.decide(booked="2025-06-01", start="2025-07-04", length=1, value=250)
    rows = {"2025-06-01,2025-07-04,1,300,2": "accept", "45809,45842,1,300,1": "error"}
    rows["20250601,20250704,1,300,1"] = "reject"
    assert stream(policy, [f"{HEADER},quantity", *rows], "--keep-going") == list(rows.values())
    numbered = STAYS.assign(booked=DAYS, start=DAYS + 9)
    with pytest.raises(UserError, match="booked is a date, but training's times were numbers"):
        untrained(ROOMS, numbered).decide(booked="2025-06-01", start="2025-07-04", length=1, value=250)
    with pytest.raises(UserError, match="booked is a number, but training's times were dates"):
        onlineco.evaluate(policy, data=numbered.assign(quantity=1))


def test_a_policy_keeps_the_order_of_dates_and_the_decimal_mark(tmp_path, stream):
    policy = untrained(ROOMS, as_csv(tmp_path, date_format="%d/%m/%Y", sep=";", decimal=","))
    rows = {
        "06/13/2024;07/03/2024;1;9;1": "error",
        "01/06/2024;03/07/2024;1;9;1,500": "accept",
        "2024-06-01;2024-07-03;1;9;1": "reject",
    }
    assert stream(policy, ["booked;start;length;value;quantity", *rows], "--keep-going") == list(
        rows.values()
    )


def test_a_refused_row_settles_nothing(stream):
    rows = ["01/13/2025,oops,1,300", "01/03/2025,03/04/2025,1,300", "13/03/2025,03/04/2025,1,300"]
    assert stream(untrained(ROOMS, STAYS), [HEADER, *rows], "--keep-going") == ["error", "error", "accept"]


def test_percentages_are_not_mixed_with_plain_numbers(tmp_path, stream):
    log = as_csv(tmp_path, pd.DataFrame({"size": ["12%", "30%"], "value": [1, 2]}))
    assert (
        "12% counts as 12"
        in read_arrivals(DataSource(file=str(log)), Task(Knapsack(n=1, budget=50))).notes[0]
    )
    with pytest.raises(SystemExit, match=r"size is '0\.12', but earlier rows are in %"):
        stream(untrained(Knapsack(n=1, budget=50), log), ["size,value", "0.12,1"])


@pytest.mark.parametrize(
    ("first", "second", "minutes", "answer"),
    [
        ("2024-03-31T01:30+01:00", "2024-03-31T03:00+02:00", 60, "reject"),
        ("2024-06-03T10:00+02:00", "3 June 2024 8:00 AM UTC", 60, "reject"),
        ("2024-10-27T02:00+02:00", "2024-10-27T02:00+01:00", 45, "accept"),
        ("2024-06-03T10:00+02:00", "2024-06-03T10:00", 60, "error"),
    ],
)
def test_times_with_offsets_are_instants(stream, tmp_path, first, second, minutes, answer):
    policy, options = (
        untrained(PLUG, STAYS.drop(columns="booked")),
        ("--state", tmp_path / "s.json", "--keep-going"),
    )
    answers = [stream(policy, ["start,length,value", f"{x},{minutes},50"], *options) for x in (first, second)]
    assert answers == [["accept"], [answer]]


def test_a_zone_gives_local_times_their_offsets():
    policy = untrained(
        PLUG, pd.DataFrame({"start": START.tz_localize("Europe/Berlin"), "length": 9, "value": 1})
    )
    assert policy.decide(start="2024-03-31 01:30", length=60, value=50)
    assert not policy.decide(start="2024-03-31T01:00Z", length=60, value=50)
    with pytest.raises(UserError, match="skip or repeat"):
        policy.decide(start="2024-10-27 02:30", length=60, value=50)


@pytest.mark.parametrize(("zone", "night"), [(None, "2025-07-04"), ("Asia/Tokyo", "2025-07-05")])
def test_a_night_is_its_local_date(zone, night):
    policy = untrained(ROOMS, STAYS, zone=zone)
    assert policy.decide(booked="2025-06-01", start="2025-07-04T23:30-05:00", length=1, value=300)
    assert list(policy.state["used"]) == [night]


def test_a_stay_that_ended_before_its_booking_is_pointed_out(caplog):
    untrained(ROOMS, STAYS).decide(booked="2025-06-01", start="2024-07-04", length=1, value=300)
    assert "booked after it had ended" in caplog.text


def bins_by_rule(problem, path, text):
    path.write_text(text)
    policy = untrained(problem)
    return policy, {x.rule: -x.mean for x in onlineco.evaluate(policy, data=path).scores}


def test_the_textbook_rules_pack_the_true_sizes(tmp_path):
    """Each three fill a bin exactly, unless they are rounded up."""
    bpplib = "\n".join(["30", "150", *["50.5", "50.5", "49"] * 10])
    _, bins = bins_by_rule(
        BinPacking(n=9, capacity=150, min_size=20, max_size=100), tmp_path / "t.txt", bpplib
    )
    assert bins["Best Fit"] == bins["First Fit"] == bins["Sum of Squares"] == 10 < bins["learned"]


def test_evaluate_counts_the_bins_that_decide_uses(tmp_path):
    problem = BinPacking(n=4, capacity=100, min_size=10, max_size=70)
    policy, bins = bins_by_rule(problem, tmp_path / "t.txt", "95 5 95 5")
    assert (
        bins["learned"] == len({policy.decide(size=size) for size in (95, 5, 95, 5)}) > bins["Best Fit"] == 2
    )


def test_a_network_takes_columns_of_a_frame(tmp_path):
    policy = untrained(
        Network(n=3, capacities=pd.Series([2]), fares=pd.Series([5.0]), usage=[[1]], demand=[1])
    )
    policy.save(tmp_path)
    assert onlineco.load_policy(tmp_path).problem.fares == [5]


@pytest.mark.parametrize("suffix", ["xlsx", "frame"])
@pytest.mark.parametrize(
    ("text", "settings"), [("2,5", {}), ("NA", {"decimal": "comma", "skip_missing": True})]
)
def test_a_number_cell_among_texts_stays_its_number(tmp_path, suffix, text, settings):
    log = STAYS[:3].assign(value=[1.125, 2.375, text])
    log.to_excel(tmp_path / "log.xlsx", index=False)
    found = read(tmp_path / "log.xlsx" if suffix == "xlsx" else log, **settings)
    assert found[:, 3].tolist() == [1.125, 2.375, 2.5][: 3 - (text == "NA")]


def test_formulas_of_which_only_the_first_was_calculated(tmp_path):
    STAYS.assign(length="=1+1").to_excel(tmp_path / "first.xlsx", index=False)
    with zipfile.ZipFile(tmp_path / "first.xlsx") as old, zipfile.ZipFile(tmp_path / "log.xlsx", "w") as new:
        for name in old.namelist():
            zeros = re.sub(rb"<v ?/>|<v></v>", b"<v>0</v>", old.read(name))
            new.writestr(name, zeros.replace(b"</f><v>0", b"</f><v>2", 1))
    with pytest.raises(UserError, match="row 3: length is a formula that was never calculated"):
        read(tmp_path / "log.xlsx")


@pytest.mark.parametrize(
    "form",
    [
        "Sun Oct 27 02:30:00 2024 {}",
        "Sun Oct 27 02:30:00 {} 2024",
        "Sun, 27 Oct 2024 02:30:00 {} (CEST)",
        "Sun Oct 27 2024 02:30:00 GMT{} (Central European Time)",
        "2024-10-27 02:30:00 {} CET",
    ],
)
def test_an_offset_counts_wherever_it_stands(form):
    plug = untrained(PLUG)
    answers = [plug.decide(start=form.format(x), length=30, value=9) for x in ("+0200", "+0100", "+0100")]
    assert answers == [True, True, False]


def test_an_offset_in_no_known_form_is_not_dropped():
    with pytest.raises(UserError, match="not a date"):
        untrained(PLUG).decide(start="02:30 +0200 Oct 27 2024", length=30, value=9)


@pytest.mark.parametrize("placeholder", ["9999-12-31", "leaving"])
def test_stays_that_took_place_have_no_time_of_cancelling(tmp_path, placeholder):
    leaving = (STAYS.start + pd.to_timedelta(LENGTHS, "D")).dt.date
    log = STAYS.assign(cancelled=leaving if placeholder == "leaving" else [placeholder, *[None] * 59])
    with pytest.raises(UserError, match=r"row 2: cancelled lies at or after .* data.columns.cancelled"):
        read(as_csv(tmp_path, log))
    assert len(read(as_csv(tmp_path, log.assign(cancelled=leaving[:5])))) == 60  # a few no-shows, noted late


def test_ids_and_cancellations_in_a_stream(stream):
    rows = ["start,length,value,id,cancel", "1,1,9,17,", "1,1,9,17.0,", "1,1,9,18,", "1,1,9,19,"]
    assert stream(untrained(ROOMS), rows) == ["accept"] * 3 + ["reject"]
    with pytest.raises(SystemExit, match=r"row 2: a cancellation needs its id; .* data.columns.id"):
        stream(untrained(ROOMS), ["start,length,value,booking,cancel", "1,1,9,17,yes"])


def test_a_capacity_is_written_as_in_training(stream):
    rooms, rows = (
        untrained(Reservations(capacity={"a": 1, "b": 1})),
        ["start,length,value,kind", *["1,1,9,a"] * 3],
    )
    assert stream(rooms, rows, "env.capacity={a:2,b:1}") == ["a", "a", "reject"]
