"""A file as people save it gives the clean file's rows, or a message that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyspark.sql import functions as F

from disco import columns
from disco.errors import ConfigError, DataError
from disco_jobs import spelling
from disco_jobs.inputs import read_inputs
from tests.tables.nights import assert_same_tables, config_for, experiment

ROWS = experiment(60)
CLEAN = ROWS.to_csv(index=False)


def read(spark, folder, content, name="rows.csv", **settings):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    config = config_for(folder, folder / name, time="at", propensity="p", **settings)
    return read_inputs(spark, config).exposures.toArrow().to_pandas()


def notes(rows):
    return [(note["column"], note["value"]) for found in rows[columns.UNREADABLE].dropna() for note in found]


def as_excel_saves_it_in_german():
    rows = ROWS.assign(spend=ROWS.spend.map("{:_.2f}".format).str.translate(str.maketrans("_.", ".,")))
    text = rows.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    return ("Bericht März;;;;;;\n;;;;;;\n" + text + ";;;;;;\n").replace("\n", "\r\n").encode("utf-8-sig")


def as_typed_by_hand():
    rows = ROWS.rename(columns=lambda name: name.replace("_", " ").title()).iloc[:, ::-1]
    lines = rows.to_csv(index=False, date_format="%d/%m/%Y %I:%M %p").replace(",", " , ").splitlines()
    return "\n".join(["Exported on Monday", "", *lines[:5], "", "   ", *lines[5:]])


def quoted_and_gzipped():
    rows = ROWS.assign(remark='two\nlines, "quoted"', retained=ROWS.retained.map({0: "FALSE", 1: "Yes"}))
    return gzip.compress(
        rows.to_csv(index=False, quoting=1, date_format="%d %b %Y %H:%M").encode("utf-8-sig")
    )


@pytest.mark.parametrize(
    ("save", "name"),
    [
        (as_excel_saves_it_in_german, "a.CSV"),
        (as_typed_by_hand, "b [2].txt"),
        (quoted_and_gzipped, "c.csv.gz"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_rows(spark, tmp_path, save, name):
    found = read(spark, tmp_path, save(), name)
    assert notes(found) == []
    for column, original in (
        (columns.USER_ID, "user_id"),
        (columns.ARM, "coupon"),
        (columns.OUTCOME, "retained"),
    ):
        assert found[column].tolist() == ROWS[original].tolist()
    assert found.city.tolist() == ROWS.city.tolist()
    assert found.spend.tolist() == ROWS.spend.astype("float32").tolist()
    assert pd.to_datetime(found[columns.TIME], unit="D").dt.round("s").tolist() == ROWS["at"].tolist()


def test_csv_files_with_different_layouts_give_the_tables_that_parquet_gives(night, tmp_path):
    ROWS[:30].to_csv(tmp_path / "1.csv", index=False)
    ROWS[30:].iloc[:, ::-1].to_csv(tmp_path / "2.csv", sep="\t")
    (tmp_path / "_SUCCESS").write_text("done")
    assert_same_tables(night(tmp_path, time="at"), night(ROWS, time="at"))


def test_a_cell_that_cannot_be_read_is_noted_and_a_gap_is_not(spark, tmp_path):
    rows = ROWS.astype(str)
    rows.loc[0:4, "spend"] = ["N/A", "", "$12", "#DIV/0!", "1e99"]
    rows.loc[5:6, "at"] = ["2026-02-30", "46000"]
    rows.loc[7:8, "user_id"] = ["1.23457E+15", "Total"]
    found = read(
        spark, tmp_path, rows.to_csv(index=False) + "9,2026-03-13,none,0.5,1,2,5,Paris\n10,2026-03-1"
    )
    assert found.spend[:2].isna().all()
    assert notes(found) == [
        *(("spend", value) for value in rows.spend[2:5]),
        *(("at", value) for value in rows["at"][5:7]),
        *(("user_id", value) for value in rows.user_id[7:9]),
        ("", "9,2026-03-13,none,0.5,1,2,5,Paris"),
        ("", "10,2026-03-1"),
    ]


def test_dates_that_read_two_ways_are_refused_until_the_config_says_which(spark, tmp_path):
    text = ROWS.assign(at="01/02/2026").to_csv(index=False)
    with pytest.raises(DataError, match="'01/02/2026' in column 'at' may have the day or the month first"):
        read(spark, tmp_path, text)
    found = read(spark, tmp_path, text, time_format="d/M/yyyy")
    assert set(pd.to_datetime(found[columns.TIME], unit="D")) == {pd.Timestamp("2026-02-01")}


def test_numbers_that_read_two_ways_are_refused_until_the_config_says_which(spark, tmp_path):
    text = ROWS.assign(spend="1.234", p=1).to_csv(index=False, sep=";")
    with pytest.raises(DataError, match=r"'1.234' in column 'spend' may be a fraction or thousands"):
        read(spark, tmp_path, text)
    assert set(read(spark, tmp_path, text, decimal=",").spend) == {1234}


@pytest.mark.parametrize(
    ("content", "name", "words"),
    [
        (
            CLEAN.replace("spend", "spent"),
            "a.csv",
            r"exposures \(a.csv\) has no column 'spend'. Near.*'spent'",
        ),
        (CLEAN.replace("city", "spend"), "a.csv", "has 2 columns named 'spend'"),
        (CLEAN.encode("cp1252"), "a.csv", "Save it as CSV UTF-8"),
        ("", "a.csv", "is empty"),
        ("\n\n", "a.csv", "is empty"),
        (CLEAN, "a.csv.gz", "cannot be read as CSV"),
        (ROWS.to_parquet()[:-100], "a.parquet", "cannot be read.*a.parquet"),
        (
            ROWS.assign(spend=ROWS["at"]).to_parquet(),
            "a.parquet",
            "'spend' must hold numbers.*number of days",
        ),
    ],
    ids=["misspelt", "twice", "cp1252", "empty", "blank", "not gzip", "cut short", "date as feature"],
)
def test_a_table_that_cannot_be_opened_is_refused_with_the_cause(night, tmp_path, content, name, words):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(DataError, match=words):
        night(tmp_path / name)


def test_a_wrong_path_table_name_or_date_pattern_is_a_config_error(night, tmp_path):
    with pytest.raises(ConfigError, match="no file or folder at"):
        night(tmp_path / "absent.csv")
    with pytest.raises(ConfigError, match="Table 'absent'"):
        night((None, {"table": "absent"}))
    with pytest.raises(ConfigError, match="time_format"):
        night(ROWS.astype({"at": str}), time="at", time_format="%Y-%m-%d qqqqqq{")


def test_a_delta_folder_is_not_read_as_plain_parquet(night, tmp_path):
    (tmp_path / "_delta_log").mkdir()
    ROWS.to_parquet(tmp_path / "part.parquet")
    with pytest.raises(DataError, match="Delta"):
        night(tmp_path)


def spelled(spark, texts, reading):
    rows = spark.range(1).select(F.explode(F.lit(texts)).alias("text"))
    return [value for (value,) in rows.select(reading(F.col("text"))).collect()]


@given(
    st.lists(st.floats(-1e12, 1e12), min_size=20, max_size=20), st.sampled_from(["{!r}", "{:,.3f}", "{:.4E}"])
)
@settings(derandomize=True, deadline=None, max_examples=8)
def test_numbers_read_as_python_reads_them(spark, numbers, form):
    texts = [form.format(number) for number in numbers]
    expected = [float(text.replace(",", "")) for text in texts]
    assert spelled(spark, texts, lambda text: spelling.number(text, ".")) == expected
    swapped = [text.translate(str.maketrans(".,", ",.")) for text in texts]
    assert spelled(spark, swapped, lambda text: spelling.number(text, ",")) == expected


def test_every_spelling_of_a_date_is_the_same_day_and_a_fragment_is_none(spark):
    same = [
        "2026-01-31",
        "2026/1/31",
        "31.01.2026",
        "1/31/2026",
        "31 Jan 2026",
        "January 31, 2026",
        "20260131",
    ]
    same += ["2026-01-31T01:00:00+01:00", "2026-01-31 00:00:00 UTC", "1769817600", "1769817600000"]
    fragments = ["2026", "2026-01", "10:30", "31/1/26", "soon"]
    found = spelled(spark, same + fragments, lambda text: spelling.days(spelling.timestamp(text, False)))
    assert found == [np.datetime64("2026-01-31").astype(int)] * len(same) + [None] * len(fragments)
