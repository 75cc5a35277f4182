import io
from datetime import datetime

import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from onlineco import UserError
from onlineco.contract.task import Task
from onlineco.evaluation.sources import read_source
from onlineco.problems import Knapsack, Secretary
from onlineco.tables import grid
from onlineco.tables.arrivals import read_arrivals
from onlineco.tables.dates import ORDERS, DateReader
from onlineco.tables.formats import Text
from onlineco.tables.headings import rows_of
from onlineco.tables.source import DataSource

CLEAN = [[12, 1234.5], [3, 0.25], [7, 2500]]


def read(tmp_path, content, columns=("stay_min", "energy"), **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    named = dict(zip(("size", "value") if len(columns) > 1 else ("score",), columns))
    problem = Knapsack(n=1, budget=1) if len(columns) > 1 else Secretary(n=1)
    return read_arrivals(DataSource(file=str(path), **named, **options), Task(problem)).values.tolist()


@pytest.mark.parametrize(
    "content",
    [
        "id,stay_min,energy\na,12,1234.5\nb,3,0.25\nc,7,2500\n",
        "\ufeffstay_min,energy\r\n12,1234.5\r\n3,.25\r\n7,2.5e3",
        "stay_min;energy\n12;1234,5\n3;0,25\n7;2500\n",
        "stay_min;energy\n12;1.234,5\n3;0,25\n7;2.500\n",
        'stay_min,energy\n12,"1,234.5"\n3,0.25\n7,"2,500"\n',
        'stay_min,energy\n12,"1234,5"\n3,"0,25"\n7,2500\n',
        " Stay Min \t ENERGY\n 12\t1234.5 \n3\t0.25\n7\t2500\n",
        "BatchSource; by day, 2024\n\nstay_min,energy,\n\n12,1234.5,\n,,\n3,0.25,\n7,2500,,\n\n",
        'id,"room\nno",stay_min,energy,notes\n1,101,12,1234.5,\n2,102,3,0.25,\n3,103,7,2500,\n',
        '"stay\nmin","energy"\n12,1234.5\n3,0.25\n7,2500\n',
        '"BatchSource, the 5" plug\nstay_min,energy\n12,1234.5\n3,0.25\n7,2500\n',
        'stay_min,energy\n12,"$1,234.50"\n3,$0.25\n7,"$ 2,500"\n',
        "stay_min;energy\n12%;1.234,50 €\n3 %;0,25\xa0€\n7%;2.500,00€\n",
        "day,stay_min,energy\n2024-03-02,7,2500\n2024-02-28,3,0.25\n2023-12-31,12,1234.5\n",
        "day;stay_min;energy\n13.02.2024;7;2500\n01.02.2024;3;0,25\n12.01.2024;12;1234,5\n",
        "who,stay_min,energy\nTotal,12,1234.5\nShell,3,0.25\nBP,7,2500\n",
        'note,stay_min,energy\n"two\nlines, quoted",12,1234.5\n,3,0.25\n,7,2500\n',
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content) == CLEAN


def test_a_lone_column_with_decimal_commas(tmp_path):
    assert read(tmp_path, "price\n18,63\n-2,5\n", ["price"]) == [[18.63], [-2.5]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("stay_min,energy\n", "no rows"),
        ("Title\nstay,energy\n1,2\n", "no column 'stay_min'; row 2 has 'stay', 'energy'"),
        ("stay_min,energy,Energy\n1,2,3\n", "two columns are named 'energy'"),
        ("stay_min,energy\n1,2\n\n3,n/a\n", "row 4: energy is 'n/a', which is not a number"),
        ("stay_min,energy\n1,nan\n", "row 2: energy is 'nan'"),
        ("stay_min,energy\n1,1e999\n", "row 2: energy is 1e999, past the limit"),
        ("stay_min,energy\n1,2\n3\n", "row 3: energy is empty"),
        ("stay_min,energy\n-1,2\n", "row 2: stay_min is -1, but must not be negative"),
        ("id,stay_min,energy\n" + "a,1,2.5\n" * 6 + "Total,6,15\n", "row 8: stay_min is the sum"),
        ("id,stay_min,energy\nTotal,3,5\na,1,2\nb,2,3\n", "row 2: stay_min is the sum of the rows below"),
        (
            "id,stay_min,energy\na,1,2\nb,2,3\nSubtotal,3,5\nc,4,4\n",
            "row 4: stay_min is the sum of the rows above",
        ),
        ("id,stay_min,energy\n" + "a,1,2\n" * 3 + ",3,6\nb,1,1\n", "row 5: stay_min is the sum"),
        ("stay_min,energy\n1,$2\n1,€3\n", r"row 3: energy is '€3', but earlier rows are in \$"),
        ("stay_min,energy\n1,2%\n1,0.03\n", "row 3: energy is '0.03', but earlier rows are in %"),
        ("stay_min,energy\n1,.\n", "data.skip_missing=true"),
        (",".join(map(str, range(60))) + ",stay_min,energy_wh\n", "42 more. Did you mean 'energy_wh'"),
        ("stay_min,energy\n1,2,5\n", "row 2: 3 cells under 2 headings"),
        ("stay_min;energy\n1;1,250\n", "row 2: energy is '1,250', which could mean 1.25 or 1250"),
        (
            "stay_min;energy\n1;1,5\n2;2.5\n",
            "row 3: energy is '2.5', which is not a number with a decimal comma",
        ),
        ('stay_min,energy,note\n1,2,"open\n3,4,x\n', "row 2: unexpected end of data"),
        ("stay_min,energy\n1,2\n".encode("utf-16"), "not utf-8 text"),
    ],
)
def test_faults_are_named_with_their_row(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


def test_a_minus_sign_negates_a_score_unless_it_is_part_of_the_heading(tmp_path):
    assert read(tmp_path, "close\n−1.5\n(2)\n3\n", ["-close"]) == [[1.5], [2], [-3]]
    assert read(tmp_path, "close,-close\n1,7\n", ["-close"]) == [[7]]
    with pytest.raises(UserError, match="must not be negative"):
        read(tmp_path, "a,b\n1,2\n", ["a", "-b"])


def test_what_was_done_to_the_rows_is_said(tmp_path):
    (tmp_path / "t.csv").write_text(
        "date,score\n2024-01-05,5\n2024-01-04,.\n2024-01-03,\n2024-01-02,2\n2024-01-01,1\n"
    )
    table = DataSource(file=str(tmp_path / "t.csv"), skip_missing=True)
    values, notes, *_ = read_arrivals(table, Task(Secretary(n=1)))
    assert values.ravel().tolist() == [1, 2, 5]
    assert "skipped 2 rows" in notes[0] and "newest first by 'date'" in notes[1]
    assert read_arrivals(
        table.model_copy(update={"order": "file"}), Task(Secretary(n=1))
    ).values.ravel().tolist() == [
        5,
        2,
        1,
    ]


def test_options_settle_what_the_file_cannot(tmp_path):
    content = "stay_min;energy\n1;1,250\n".encode("utf-16")
    assert read(tmp_path, content, decimal="comma", encoding="utf-16") == [[1, 1.25]]
    assert read(tmp_path, content, decimal="point", encoding="utf-16") == [[1, 1250]]


@pytest.mark.parametrize("limit", [(grid, "MAX_BYTES"), (grid, "MAX_ROWS")])
def test_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(*limit, 2)
    with pytest.raises(UserError, match="limit"):
        read(tmp_path, "stay_min,energy\n" + "1,2\n" * 3)


def split(tmp_path, lines, n, **settings):
    (tmp_path / "t.csv").write_text("\n".join(lines))
    source = DataSource(file=str(tmp_path / "t.csv"), **settings)
    return [part.rows for part in read_source(Task(Secretary(n=n)), source, to_split=True).split()]


def test_the_last_whole_runs_are_held_out(tmp_path):
    lines = ["score", *map(str, range(107))]
    training, held_out = (x.values.ravel().tolist() for x in split(tmp_path, lines, 10, holdout=0.25))
    assert (training, held_out) == (list(range(87)), list(range(87, 107)))
    with pytest.raises(UserError, match="too few"):
        split(tmp_path, lines, 10, holdout=0.05)


SHUFFLED = [
    "when,shop,score",
    "02/01/2024 09:00,b,3",
    "01/01/2024 17:30,a,2",
    "15/01/2024 08:00,b,6",
    "01/01/2024 08:15,b,1",
    "08/01/2024 00:00,a,5",
    "07/01/2024 23:59,a,4",
]


@pytest.mark.parametrize(
    ("settings", "training", "edges"),
    [
        ({"order": "when", "holdout": "2024-01-08"}, [1, 2, 3, 4], None),
        ({"order": "-score", "holdout": 0}, [6, 5, 4, 3, 2, 1], None),
        ({"holdout": "8 Jan 2024"}, [3, 2, 1, 4], None),
        ({"order": "when", "group": "when", "holdout": 0.4}, [1, 2, 3, 4], [0, 2, 3, 4]),
        ({"order": "when", "group": "when", "per": "week", "holdout": 0}, [1, 2, 3, 4, 5, 6], [0, 4, 5, 6]),
        ({"order": "when", "group": "shop", "holdout": "2024-01-15"}, [2, 4, 5], [0, 3]),
    ],
)
def test_rows_are_ordered_grouped_and_held_out_by_their_columns(tmp_path, settings, training, edges):
    kept, _ = split(tmp_path, SHUFFLED, 4 if edges else 2, **settings)
    assert kept.values.ravel().tolist() == training
    assert (kept.edges is None) if edges is None else (kept.edges.tolist() == edges)


@pytest.mark.parametrize(
    "text",
    [
        *("2024-03-05 14:30", "2024-03-05T14:30:00+02:00", "2024/3/5 14:30:00.0", "05.03.2024 14:30"),
        *("5/3/24 2:30 PM", "5 Mar 2024, 14:30", "Tuesday, March 5, 2024 2:30pm", "05-Mar-24 14:30"),
    ],
)
def test_dates_in_the_usual_spellings(text):
    assert DateReader(["day_first"]).moment(text).replace(tzinfo=None) == datetime(2024, 3, 5, 14, 30)


@pytest.mark.parametrize(
    ("order", "text", "message"),
    [
        (None, "05/03/2024", "05 March 2024 or 03 May 2024; set data.dates"),
        ("day_first", "03/13/2024", "not a date with the day first"),
        (None, "March 5", "not a date"),
        (None, "2024-02-30", "not a date"),
        (None, "14:30", "not a date"),
    ],
)
def test_a_date_is_never_guessed(order, text, message):
    with pytest.raises(ValueError, match=message):
        DateReader([order] if order else ORDERS).moment(text)


@given(st.text('12,"\n\r a', max_size=25))
@example('1,"2\n1"\n\n2,2')
def test_the_quick_reader_cuts_cells_as_the_streams_does(body):
    text = Text(f"x,y\n{body}", "t")
    header = text.header(["x"])
    rows = list(rows_of(io.StringIO(body, newline=""), header, "t"))
    if any(isinstance(cells, UserError) for _, cells in rows):
        with pytest.raises(UserError):
            text.block(header, [0])
    else:
        numbers, columns = text.block(header, [0])
        cells = zip(*([x.strip() for x in column.to_pylist()] for column in columns.values()))
        found = [(row, own) for row, own in zip(numbers.tolist(), cells) if any(own)]
        assert found == [(row, tuple(map(str.strip, cells))) for row, cells in rows]


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.csv.gz"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_text("score\n1\n")
    with pytest.raises(UserError, match=f"cannot read .*{name}"):
        read_arrivals(DataSource(file=str(tmp_path / name)), Task(Secretary(n=1)))


def test_a_workbook_with_several_sheets_needs_one_named(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        for year in (2023, 2024):
            pd.DataFrame({"score": [year]}).to_excel(book, sheet_name=str(year), startrow=2)
    with pytest.raises(UserError, match=r"'2023', '2024'; name one with data\.sheet"):
        read_arrivals(DataSource(file=str(path)), Task(Secretary(n=1)))
    rows = read_arrivals(DataSource(file=str(path), sheet=2024), Task(Secretary(n=1)))
    assert (rows.values.tolist(), rows.numbers.tolist()) == ([[2024]], [4])
