"""The demo's tables and config."""

from datetime import date, timedelta
from pathlib import Path

import pandas as pd

from disco.errors import ConfigError
from disco.simulate.platform import OUTCOME_WINDOW_DAYS, simulate_platform
from disco_pipelines.night.publishing import published_for

WEEK = timedelta(OUTCOME_WINDOW_DAYS)
WEEKS = 6  # of experiment, enough for the holdout to show what histories are worth
CONFIG = f"""\
# Written by `disco demo`. Copy it, point it at your own tables, and run `disco run CONFIG`.
name = "demo-coupons"          # the MLflow experiment and registered model
output = "."                   # paths start at this file
features = ["orders_90d", "days_since_order", "basket", "tenure_days", "distance_km", "city"]

[exposures]                    # a row for each offer made, control included
path = "exposures.parquet"
treatment = "coupon"
control = "none"
outcome = "retained"
cost = "coupon_cost"           # what each offer really cost: "large" is 20% off, paid only when used
user_id = "user_id"
time = "assigned_at"
propensity = "propensity"      # the logged probability of the coupon received
outcome_window_days = {OUTCOME_WINDOW_DAYS}        # younger rows have no outcome yet

[users]                        # dated snapshots of every user's features
path = "users.parquet"
time = "snapshot_at"
eligible = "opted_in"

[budget]
total = 20000
guardrails = {{ unsubscribed = 100 }}  # the most that a list may be expected to add
explore = 0.05                 # about this share of the budget buys random offers, to learn from
"""


def published_list(folder: Path, day: date) -> Path | None:
    tables = (night.tables.get("assignments") for night in published_for(folder, day))
    return next((folder / table for table in tables if table), None)


def write_demo(folder: Path, today: date, users: int = 20_000, weeks: int = 3) -> Path:
    """Returns the config's path. Tables that are already right are left alone, so that a rerun resumes."""
    config = folder.absolute() / "disco.toml"
    is_ours = (
        config.read_text() == CONFIG
        if config.exists()
        else not any(
            (folder / name).exists() for name in ("users.parquet", "exposures.parquet", "latest.json")
        )
    )
    if not is_ours:
        raise ConfigError(f"{folder} holds files that the demo would overwrite. Choose another --output.")
    platform = simulate_platform(today, users, weeks)
    log = platform.exposures
    if assignments := published_list(folder, today - WEEK):
        offers = pd.read_parquet(assignments).query("propensity < 1")
        log = pd.concat([log, platform.send(offers, today - WEEK)], ignore_index=True)
    folder.mkdir(parents=True, exist_ok=True)
    config.write_text(CONFIG)
    for name, table in {"users.parquet": platform.users, "exposures.parquet": log}.items():
        content = table.to_parquet(index=False)
        if not (folder / name).exists() or (folder / name).read_bytes() != content:
            (folder / name).write_bytes(content)
    return config
