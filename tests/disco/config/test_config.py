import subprocess
import sys
from pathlib import Path

import pytest

from disco.config import load_config
from disco.errors import ConfigError
from disco_pipelines.cli.demo import CONFIG as DEMO
from disco_pipelines.cli.demo import write_demo
from disco_pipelines.night.context import today
from tests.pipelines.driving import DISCO, run

PRICES = 'cost = { small = 2, large = 5, "free delivery" = 3 }'
CONFIG = DEMO.replace('cost = "coupon_cost"', "").replace("guardrails =", f"{PRICES}\nguardrails =")
DOSES = CONFIG.replace('control = "none"', "control = 0") + "[offers]\nsmall = 2\nlarge = 5\n"
ORDERS = CONFIG + '[exposures.events]\npath = "orders"\ntime = "at"\nmeasure = "count"\n'


def written(folder: Path, text: str) -> Path:
    (folder / "disco.toml").write_text(text, encoding="utf-8")
    return folder / "disco.toml"


def test_relative_paths_start_at_the_config_file_and_uris_are_kept(tmp_path):
    text = CONFIG.replace("users.parquet", "s3a://lake/users")
    config = load_config(
        written(tmp_path, "\ufeff" + text + '[exposures.events]\npath = "../orders"\ntime = "at"')
    )
    assert config.output == str(tmp_path)
    assert [source.path for source in config.sources] == [
        str(tmp_path / "exposures.parquet"),
        "s3a://lake/users",
        str(tmp_path.parent / "orders"),
    ]


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (CONFIG, "explore =", "exploer =", "budget.exploer: unknown key"),
        (CONFIG, 'outcome = "retained"', "", "exposures.outcome: this key is required"),
        (CONFIG, '"basket"', '"retained"', "'retained' is given as a feature and as the outcome"),
        (CONFIG, '"basket"', '"coupon"', "'coupon' is given as a feature and as the treatment"),
        (CONFIG, '"basket"', '"city"', "'city' is given as a feature and as a feature"),
        (CONFIG, '"basket"', '"disco_arm"', "start with 'disco_'"),
        (CONFIG, "features =", 'categorical = ["town"]\nfeatures =', "not in features"),
        (CONFIG, 'user_id = "user_id"', "", "needs exposures.user_id"),
        (CONFIG, '"coupon"', '["discount", "minimum"]', "needs .offers."),
        (CONFIG, 'output = "."', 'output = "users.parquet/out"', "output lies inside the table"),
        (CONFIG, 'output = "."', 'output = "s3://lake/out"', "not a URI"),
        (CONFIG, "demo-coupons", "coupons@live", "name: "),
        (CONFIG, "propensity =", "random = false\npropensity =", "cannot be false with a `propensity`"),
        (DOSES, "propensity =", 'random = "test"\npropensity =', "must be true with numeric doses"),
        (CONFIG, "propensity =", 'random = "false"\npropensity =', "exposures.random: .* without quotes"),
        (CONFIG, "propensity =", "random = 0.1\npropensity =", "exposures.random: give true or false"),
        (CONFIG, "propensity =", 'random = "city"\npropensity =', "a feature and as the mark of the random"),
        (CONFIG, "[users]", "[users", "Cannot read the config"),
        (CONFIG, "{ small = 2,", "{ none = 1, small = 2,", "the control, 'none', cannot have a cost"),
        (CONFIG.replace('"none"', "0"), "{ small = 2,", "{ 0 = 1, small = 2,", "the control, '0', cannot"),
        (CONFIG, '{ small = 2, large = 5, "free delivery" = 3 }', "{}", "names no offer"),
        (ORDERS, "explore =", 'paid_on_outcome = ["small"]\nexplore =', "needs an outcome of 0 or 1"),
        (DOSES, "{ small = 2,", "{ smal = 2,", r"(?s)names \['smal'.*no cost for \['small'"),
        (DEMO, "explore =", 'by = "city"\nexplore =', "`by` and `totals` go together"),
        (DEMO, "explore =", 'by = "city"\ntotals = { a = 1, A = 2 }\nexplore =', "names a group twice"),
        (DEMO, "unsubscribed =", "retained =", "'retained' is a cost or a guardrail"),
        (DEMO, '"basket"', '"coupon_cost"', "'coupon_cost' is a cost or a guardrail"),
        (DEMO, "propensity =", 'better = "less"\npropensity =', "'higher' or 'lower'"),
        (DOSES, "explore =", "max_users = { big = 1 }\nexplore =", r"max_users names \['big'\]"),
        (DOSES, "control = 0", 'control = "none"', "must be a dose"),
        (DOSES, "\nlarge = 5", "\nlarge = [5, 20]", "the dose of 'large' has 2 numbers"),
        (DOSES, "\nlarge = 5", "\nlarge = 0", "have the same dose"),
        (DOSES, "\nlarge = 5", '\n"Small" = 5', "labels must differ"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_a_wrong_config_is_refused_with_its_cause(tmp_path, text, old, new, message):
    assert old in text
    with pytest.raises(ConfigError, match=message):
        load_config(written(tmp_path, text.replace(old, new)))


def test_a_wrong_config_exits_2_with_every_fault_and_writes_nothing(tmp_path):
    config = written(tmp_path, "colour = 1\n" + CONFIG.replace("total = 20000", "total = -1"))
    printed = run(DISCO, "run", config, expect=2)
    assert "colour: unknown key" in printed
    assert "budget.total" in printed
    assert list(tmp_path.iterdir()) == [config]


def test_a_wrong_call_exits_2(tmp_path):
    assert "nowhere.toml" in run(DISCO, "run", tmp_path / "nowhere.toml", expect=2)
    assert "yesterday" in run(DISCO, "run", written(tmp_path, CONFIG), "--as-of", "yesterday", expect=2)


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", DISCO, "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "rollback" in done.stdout
    assert "typer" in imported
    assert not imported & {"torch", "ray", "pyspark", "mlflow", "great_expectations", "pandas", "numpy"}


@pytest.mark.parametrize("name", ["users.parquet", "disco.toml"])
def test_the_demo_does_not_overwrite_a_users_own_files(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ConfigError, match="overwrite"):
        write_demo(tmp_path, today(), users=10)
    assert (tmp_path / name).read_text() == "mine"
