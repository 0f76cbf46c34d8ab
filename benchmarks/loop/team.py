"""A team that sends its lists and logs them. It stands in for Spark and Ray, and decides nothing itself."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.loop.world import ARMS, EXPERIMENT, NIGHTS, WINDOW, World, date_of
from disco.allocation.assignments import Assigner
from disco.allocation.plan import solve
from disco.config import Config
from disco.data import columns, lists
from disco.data.profile import Treatment
from disco.evaluation import ledger

AS_SENT = {
    "arm": columns.ARM,
    "propensity": columns.PROPENSITY,
    "retained": columns.OUTCOME,
    "expected_baseline": lists.BASELINE,
    "expected_gain": lists.EXPECTED_GAIN,
    "expected_cost": lists.EXPECTED_COST,
}


class Team:
    def __init__(self, world: World) -> None:
        self.world, count = world, len(world.users)
        self.coupons = np.zeros((NIGHTS + 2 * WINDOW, count), np.int8)  # held, by day since the experiment
        self.last_offer, self.last_draw = np.full((2, count), np.nan)
        self.sent: dict[int, pd.DataFrame] = {}
        self.finished: list[pd.DataFrame] = []
        self.ledger: dict[int, ledger.Entry] = {}
        self.true_gains: dict[int, float] = {}
        self._send(EXPERIMENT, world.first_experiment())

    def publish(
        self, night: int, config: Config, outcomes: pd.DataFrame, treatment: Treatment, on_hold: bool = False
    ) -> None:
        """`outcomes` holds each user's predicted outcome under each arm."""
        scores = self.world.users[["user_id"]].assign(
            model_version=0,
            as_of=night,
            outcome_none=outcomes["none"],
            days_since_offer=night - self.last_offer,
            days_since_draw=night - self.last_draw,
        )
        uplifts = outcomes.sub(outcomes["none"], axis=0).add_prefix("uplift_")
        table = pa.table(scores.join(uplifts))
        assigner = Assigner.of(treatment, config, date_of(night), table.column_names)
        users = assigner.candidates(table)
        plan = solve(assigner.limits, assigner.exploration, lambda work: work(users), explore_only=on_hold)
        self._send(night, assigner.assign(plan, table).to_pandas())

    def close_window(self, night: int) -> None:
        """Logs the outcomes that become known on this night, and enters their list in the ledger."""
        if (rows := self.sent.get(day := night - WINDOW)) is None:
            return
        user = rows["user_id"].to_numpy()
        luck = np.random.default_rng([self.world.seed, 2, night]).random(len(self.world.users))[user]
        chances = self.world.chances(day, user, self._window(day)[:, user])
        rows = rows.assign(night=day, retained=1.0 * (luck < chances))
        self.finished.append(rows[["user_id", "night", "arm", "propensity", "retained"]])
        if day != EXPERIMENT:
            sent = rows.rename(columns=AS_SENT).assign(**{lists.OFFER: rows["arm"] != "none"})
            promise = rows["expected_gain"].sum(), rows["expected_cost"].sum()
            self.ledger[day] = ledger.conclude(ledger.summarise(sent, {}), date_of(day), *promise)

    def log(self) -> pd.DataFrame:
        return pd.concat(self.finished).merge(self.world.users, on="user_id")

    def results(self) -> pd.DataFrame:
        """A row for each list. Those whose window is still open have only their true gain."""
        figures = {"expected_gain", "gain", "low_gain", "high_gain"}
        measured = {night: entry.model_dump(include=figures) for night, entry in self.ledger.items()}
        nights = range(1, NIGHTS + 1)
        return pd.DataFrame(
            {"night": n, "true_gain": self.true_gains[n], **measured.get(n, {})} for n in nights
        )

    def _send(self, night: int, assignments: pd.DataFrame) -> None:
        rows = self.sent[night] = assignments.query("arm != 'none' or propensity < 1")
        user, arm = rows["user_id"].to_numpy(), pd.Index(ARMS).get_indexer(rows["arm"])
        self.last_offer[user[arm > 0]] = night
        self.last_draw[user[rows["propensity"] < 1]] = night
        # A coupon adds nothing on the days on which the user holds an earlier one.
        before = self._window(night)[:, user]
        self._window(night)[:, user] = after = np.where(before > 0, before, arm)
        chances = partial(self.world.chances, night, user)
        self.true_gains[night] = float((chances(after) - chances(before)).sum())

    def _window(self, night: int) -> np.ndarray:
        return self.coupons[night - EXPERIMENT :][:WINDOW]
