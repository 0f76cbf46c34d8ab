import json
import re
import tomllib
import uuid
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from disco.config import load_config
from disco.errors import ConfigError
from disco_jobs.prepared_tables import prepare
from disco_jobs.reading.input_tables import read_inputs
from disco_jobs.starter.first_rows import read_sample
from disco_jobs.starter.template import starter_config
from disco_validation.all_checks import validate
from tests.jobs.nights import AS_OF, config_for, day, experiment


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def filled(text, **answers):
    for key, value in answers.items():
        text, found = re.subn(f'(?m)^{key} = "FILL IN"', f"{key} = {json.dumps(value)}", text)
        assert found == 1
    Path("night.toml").write_text(text)
    return load_config("night.toml")


def faults(spark, config):
    folder = Path("prepared").absolute()
    result = validate(spark, config, folder, prepare(spark, config, AS_OF, folder), None)
    return [check.message for check in result.checks if not check.passed and check.stops]


@pytest.mark.parametrize("name", ["Spring coupons.csv", "Spring coupons.parquet"])
def test_the_starter_needs_only_its_blanks_filled(spark, name):
    odd = 'say "hi"\\ \n[users]' if name.endswith("parquet") else 'say "hi"'
    rows = experiment().rename(
        columns={"at": "sent_at", "coupon": "group", "retained": "stayed", "city": odd}
    )
    rows = rows.assign(
        note="\noutput = 1",
        store_id=np.arange(600) % 7,
        row_id=np.arange(600),
        email=rows.user_id + "@example.com",
        joined=rows.sent_at.dt.date,
        price="USD " + rows.spend.map("{:.2f}".format),
    )
    if name.endswith("csv"):
        rows.to_csv(name)
    else:
        rows.assign(tags=[[1]] * 600, token=[uuid.UUID(int=n).bytes for n in range(600)]).to_parquet(name)
    text = starter_config(name)
    assert '"group" holds "none", "small"' in text
    assert '# "joined",  # left out: a date' in text
    with pytest.raises(ConfigError, match=r'Replace "FILL IN" in exposures.control, exposures.outcome\.'):
        filled(text, treatment="group")

    config = filled(text, treatment="group", control="none", outcome="stayed")
    assert (config.features, config.categorical) == (("spend", odd, "note", "store_id"), ("store_id",))
    section = config.exposures
    assert (section.user_id, section.time, section.propensity) == ("user_id", "sent_at", "p")
    assert faults(spark, config) == []


def test_columns_that_give_the_outcome_or_the_arm_away_are_left_out():
    rows = experiment(2000).rename(columns={"retained": "converted"})
    rows["amount"] = (rows.converted * rows.spend.to_numpy()[::-1]).mask(rows.index % 20 == 0, 0)
    rows["discount"] = (rows.coupon == "small") * 5
    rows.to_csv("log.csv", index=False, sep=";", decimal=",")
    text = starter_config("log.csv")
    assert '# "amount",  # left out: it gives "converted" away' in text
    assert filled(text).features == ("spend", "city")

    rows[["user_id", "coupon", "converted"]].to_csv("a.csv", index=False)
    rows[["user_id", "spend", "amount"]][::-1].to_parquet("b.parquet")
    assert filled(starter_config("b.parquet", "a.csv")).features == ("spend",)


def test_three_tables_in_any_order_give_a_starter_that_runs(spark):
    rows, random = experiment(), np.random.default_rng(0)
    rows[["user_id", "at", "coupon"]].to_parquet("a.parquet", partition_cols=["coupon"])
    users = rows[["user_id", "spend", "city"]].assign(
        signup_date=day("01-01") + pd.to_timedelta(rows.index, "h")
    )
    users.rename(columns={"user_id": "id"}).to_csv("b.csv", index=False)
    orders = {
        "id": range(900),
        "customer_id": random.choice(rows.user_id, 900),
        "paid_at": day("03-01") + pd.to_timedelta(random.uniform(0, 30, 900), "D"),
        "status": random.choice(["paid", "cancelled"], 900),
    }
    pd.DataFrame(orders).to_parquet("c.parquet")
    [text] = {starter_config(*tables) for tables in permutations(["a.parquet", "b.csv", "c.parquet"])}

    config = filled(text.replace("# filter.", "filter."), static=True, outcome_window_days=7)
    assert [Path(source.path).name for source in config.sources] == ["a.parquet", "b.csv", "c.parquet"]
    assert config.features == ("spend", "city")
    assert config.exposures.events.filter["status"].drop == ("cancelled",)
    assert faults(spark, config) == []
    assert "events" in tomllib.loads(starter_config("c.parquet", "a.parquet"))["exposures"]


def test_snapshots_get_their_time_and_no_question():
    rows = experiment()
    rows.drop(columns=["spend", "city"]).to_parquet("a.parquet")
    snapshots = [rows[["user_id", "spend"]].assign(taken=day(f"03-0{n}"), eligible=True) for n in (1, 8)]
    pd.concat(snapshots).to_parquet("users.parquet")
    config = filled(starter_config("users.parquet", "a.parquet"))
    assert (config.features, config.users.time, config.users.eligible) == (("spend",), "taken", "eligible")


def test_two_starters_in_one_folder_share_no_name_and_no_output():
    experiment().to_csv("Spring.csv", index=False)
    first = filled(starter_config("Spring.csv"))
    second = tomllib.loads(starter_config("Spring.csv"))
    assert (first.name, Path(first.output).name) == ("spring", "out_spring")
    assert (second["name"], second["output"]) == ("spring_2", "out_spring_2")


@pytest.mark.parametrize("marks", [".,", ",."])
def test_the_starter_and_the_night_read_the_same_cells_as_numbers(spark, tmp_path, marks):
    counts = np.arange(60)
    odd = [
        "1,234.5",
        "\u22122.5",
        "1e3",
        ".5",
        "1 234.5",
        "1'234.5",
        "TRUE",
        "$12",
        "1,23.4",
        "n/a",
        None,
        "5%",
    ]
    cells = pd.DataFrame(
        {
            "odd": odd * 5,
            "plain": [f"{n}.25" for n in counts],
            "with_unit": [f"{n} kg" for n in counts],
            "mostly_unknown": [str(n) if n < 25 else "unknown" for n in counts],
            "few_numbers": [str(n) if n < 5 else "unknown" for n in counts],
            "dates": [f"2026-01-{n % 5 + 10}" for n in counts],
            "stores": [f"Store {n}" for n in counts],
        }
    ).apply(lambda column: column.str.translate(str.maketrans(".,", marks)))
    experiment(60).join(cells).drop(columns=["p", "spend"]).to_csv(path := tmp_path / "rows.csv", index=False)
    sample = read_sample(str(path))
    inputs = read_inputs(spark, config_for(tmp_path, path, features=list(cells)))
    assert inputs.categorical == ("few_numbers", "stores")
    read = inputs.exposures.toArrow().to_pandas()
    for name in cells:
        assert sample.is_numeric(name) == (name not in inputs.categorical)
        if sample.is_numeric(name):
            np.testing.assert_array_equal(sample.numbers(name), read[name])
