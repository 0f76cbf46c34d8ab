"""A file as people save it gives the clean file's rows, or a message that names the cause."""

import gzip
import re
import uuid
from datetime import time
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyspark.sql import functions as F

from disco.data import columns
from disco.errors import ConfigError, DataError
from disco_jobs.reading import parsing
from disco_jobs.reading.files import data_files
from disco_jobs.reading.input_tables import read_inputs
from tests.jobs.nights import assert_same_tables, config_for, experiment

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
        (lambda: ROWS.assign(remark=None, size="1,5").to_csv(index=False, sep=" "), "d.txt"),
        (lambda: ROWS.to_csv(index=False, date_format="%Y%m%d%H%M"), "e.csv"),
        (lambda: CLEAN.replace("New York", "New\u00a0York\u00a0", 5), "f.csv"),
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
        (ROWS.to_string(index=False), "a.txt", "lined up with spaces"),
        (ROWS.astype({"spend": "float16"}).to_parquet(), "a.parquet", "'spend', of type Float16"),
        ("", "a.csv", "is empty"),
        ("\n\n", "a.csv", "is empty"),
        (CLEAN, "a.csv.gz", "cannot be read as CSV"),
        (ROWS.to_parquet()[:-100], "a.parquet", "a.parquet cannot be read as Parquet"),
        (
            ROWS.assign(spend=ROWS["at"]).to_parquet(),
            "a.parquet",
            "'spend' must hold numbers.*number of days",
        ),
    ],
    ids=[
        "misspelt",
        "twice",
        "cp1252",
        "aligned",
        "half",
        "empty",
        "blank",
        "not gzip",
        "cut short",
        "date as feature",
    ],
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


@pytest.mark.parametrize(
    ("log", "path"),
    [
        ("_delta_log/0.json", ""),
        ("_delta_log/0.json", "day=1"),
        ("metadata/00001-a.metadata.json", "data"),
        ("metadata/v1.metadata.json", "data/day=1"),
    ],
)
def test_the_files_of_a_delta_or_iceberg_table_are_not_read_as_plain_parquet(tmp_path, log, path):
    (tmp_path / path).mkdir(parents=True, exist_ok=True)
    ROWS.to_parquet(tmp_path / path / "part.parquet")
    assert len(data_files(str(tmp_path / path))) == 1
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).write_text("{}")
    with pytest.raises(DataError, match="Delta, Hudi or Iceberg"):
        data_files(str(tmp_path / path))


def inputs_of(spark, folder, *tables, **settings):
    return read_inputs(spark, config_for(folder, *tables, **settings))


def frame(rows):
    return rows.toArrow().to_pandas().sort_values(columns.USER_ID, ignore_index=True)


def moments(rows):
    return pd.to_datetime(rows[columns.TIME], unit="D").dt.round("s").tolist()


@pytest.mark.parametrize("kind", [str, int, float])
def test_a_time_in_digits_is_not_taken_for_a_count_of_seconds(spark, tmp_path, kind):
    written = ["2026123100", "202612310000", "20261231000000", "2026123125", "261231000000", "2612310000"]
    rows = experiment(7).assign(at=[kind(text) for text in ["20261231", *written]])
    found = frame(inputs_of(spark, tmp_path, rows, time="at").exposures)
    assert moments(found[:4]) == [pd.Timestamp("2026-12-31")] * 4
    assert [column for column, _ in notes(found)] == ["at"] * 3


def test_amounts_and_dates_in_a_csv_feature_are_never_taken_for_labels(spark, tmp_path):
    amounts, number, mostly = ROWS.spend.map("{:.2f}".format), np.arange(60), np.arange(60) < 33
    refused = {
        "yuan": amounts + "元",
        "dollars": "USD " + amounts,
        "owed": amounts + "-",
        "weight": [f"{n} kg" for n in number],
        "joined": ROWS["at"].dt.strftime("%Y-%m-%d"),
        "seen": ROWS["at"].dt.strftime("%d %b %Y %H:%M"),
        "income": amounts.mask(mostly, "unknown"),
    }
    labels = {
        "store": [f"Store {n}" for n in number],
        "code": [f"S{n}" for n in number],
        "band": ["18-24", "25-34", "65+"] * 20,
        "network": ["3G", "4G", "5G"] * 20,
        "listed": "$" + amounts,
    }
    rows = ROWS.assign(**refused, **labels, dashes=amounts.mask(mostly, "-"))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    features, top = [*refused, *labels, "dashes"], {"categorical": ["listed"]}
    inputs = inputs_of(spark, tmp_path, tmp_path / "rows.csv", features=features, top=top)
    found = frame(inputs.exposures)
    assert [name for name, kind in inputs.feature_types.items() if kind == "string"] == list(labels)
    assert notes(found[:1]) == [(name, rows[name][0]) for name in refused]
    np.testing.assert_array_equal(found.dashes, ROWS.spend.mask(mostly).astype("float32"))


def test_amounts_stored_as_text_in_parquet_are_numbers_and_codes_stay_labels(spark, tmp_path):
    rows = ROWS.assign(spend=ROWS.spend.astype(str), city=ROWS.user_id)
    inputs = inputs_of(spark, tmp_path, rows)
    assert inputs.categorical == ("city",)
    assert frame(inputs.exposures).spend.tolist() == ROWS.spend.astype("float32").tolist()


@pytest.mark.parametrize("subfolder", ["2026/0{}", "batch={}"])
def test_parquet_whose_schema_drifts_gives_the_values(spark, tmp_path, subfolder):
    rows = ROWS.assign(spend=ROWS.spend.round())
    changes = [
        lambda part: part.drop(columns="city").astype({"spend": "int32", "retained": bool}),
        lambda part: part.assign(city=None, at=part["at"].dt.as_unit("ns")),
        lambda part: part.assign(city=np.nan, spend=part.spend.map(lambda value: Decimal(int(value)))),
        lambda part: part.rename(columns={"spend": "Spend", "user_id": "userId"}).iloc[:, ::-1],
        lambda part: part.assign(at=part["at"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        lambda part: part.astype({"p": str, "coupon": "category", "spend": "uint32"}),
    ]
    for number, change in enumerate(changes):
        (folder := tmp_path / "log" / subfolder.format(number)).mkdir(parents=True)
        change(rows[10 * number :][:10]).to_parquet(folder / "part.parquet")
    inputs = inputs_of(spark, tmp_path, tmp_path / "log", time="at", propensity="p")
    found = frame(inputs.exposures)
    assert inputs.feature_types == {"spend": "double", "city": "string"}
    assert (notes(found), moments(found)) == ([], rows["at"].tolist())
    assert found.spend.tolist() == rows.spend.tolist()
    assert found.city.fillna("").tolist() == [""] * 30 + rows.city[30:].tolist()
    assert found[columns.OUTCOME].tolist() == rows.retained.tolist()
    assert set(found[columns.PROPENSITY]) == {0.5}


def test_a_csv_file_may_lack_a_feature_but_not_the_treatment(spark, tmp_path):
    (folder := tmp_path / "log").mkdir()
    ROWS[:30].drop(columns="city").to_csv(folder / "1.csv")
    ROWS[30:].to_csv(folder / "2.csv")
    found = frame(inputs_of(spark, tmp_path, folder).exposures)
    assert found.city.fillna("").tolist() == [""] * 30 + ROWS.city[30:].tolist()
    ROWS[:30].drop(columns="coupon").to_csv(folder / "1.csv")
    with pytest.raises(DataError, match=r"\(1.csv\) has no column 'coupon'"):
        inputs_of(spark, tmp_path, folder, control="")


def test_a_uuid_id_joins_its_text_and_unused_columns_never_matter(night, tmp_path):
    ids = [uuid.UUID(int=number * 7**42) for number in range(60)]
    stored = pa.array([value.bytes for value in ids], pa.uuid())
    unused = {"token": stored, "half": np.ones(60, "float16"), "clock": [time(9)] * 60, "tags": [[1]] * 60}
    users = {"user_id": stored, "spend": ROWS.spend, "city": ROWS.city, **unused}
    pq.write_table(pa.table(users), tmp_path / "users.parquet")
    prepared = night(ROWS.assign(user_id=list(map(str, ids))), tmp_path / "users.parquet")
    spend = prepared.by_user("exposures", "latest").spend.to_dict()
    assert spend == dict(zip(map(str, ids), ROWS.spend.astype("float32"), strict=True))


def test_a_catalog_column_in_lower_case_finds_the_files_column(spark, tmp_path):
    (folder := tmp_path / "hive").mkdir()
    ROWS.rename(columns={"spend": "totalSpend"}).to_parquet(folder / "part.parquet")
    kinds = "user_id string, coupon string, retained long, totalspend double"
    spark.sql(f"CREATE TABLE lower_case ({kinds}) USING parquet LOCATION '{folder}'")
    inputs = inputs_of(spark, tmp_path, (None, {"table": "lower_case"}), features=["totalSpend"])
    assert frame(inputs.exposures).totalSpend.tolist() == ROWS.spend.astype("float32").tolist()


def test_a_blank_is_the_control_only_if_the_config_says_so(night):
    rows = experiment()
    # The last stands for the assignments of a later night.
    blanks = rows.coupon.mask(rows.coupon == "none", pd.Series([None, "", " ", "control"] * 150))
    prepared = night(rows.assign(coupon=blanks), control="")
    assert prepared.preparation.profile.treatment.arms == ("control", "small")
    assert (
        prepared.by_user("exposures", "latest").arm.tolist()
        == rows.coupon.replace("none", "control").tolist()
    )
    assert prepared.failed == set()
    assert 'set control = ""' in night(rows.assign(coupon=blanks)).message("filled:coupon")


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
    assert spelled(spark, texts, lambda text: parsing.number(text, ".")) == expected
    swapped = [re.sub("^-", "\u2212", text).translate(str.maketrans(".,", ",.")) for text in texts]
    assert spelled(spark, swapped, lambda text: parsing.number(text, ",")) == expected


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
    found = spelled(spark, same + fragments, lambda text: parsing.days(parsing.timestamp(text, False)))
    assert found == [np.datetime64("2026-01-31").astype(int)] * len(same) + [None] * len(fragments)
