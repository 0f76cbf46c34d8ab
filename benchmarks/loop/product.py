"""The product's train, evaluate and promote stages, on a log in memory."""

from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from benchmarks.loop.world import FEATURES, WINDOW, date_of
from disco import DiscoModel
from disco.config import Config
from disco.data import columns, frames
from disco.evaluation.changes import age_limit, with_change
from disco.evaluation.evaluator import Evaluator
from disco.evaluation.holds import Safety, inherited, review_holdout, review_ledger
from disco.evaluation.ledger import Entry
from disco.evaluation.promotion import decide
from disco.evaluation.records import Assessment
from disco.limits import MIN_ROWS_PER_ARM
from disco.model.published import forecasts_from_past

ROLES = frames.Roles(
    FEATURES, (), ["arm"], "none", None, "retained", "user_id", "night", "propensity", window=WINDOW
)


@dataclass
class Champion:
    model: DiscoModel
    trained_on: int
    safety: Safety
    personal: bool

    def outcomes(self, users: pd.DataFrame, log: pd.DataFrame, night: int) -> pd.DataFrame:
        known = log[log["arm"].isin(self.model.arms)]
        return self.model.intervene(users.assign(night=night), history=known if self.personal else None)


def without_small_arms(log: pd.DataFrame) -> pd.DataFrame:
    """As `prepare` leaves out an offer that was just launched."""
    return log[log.groupby("arm")["arm"].transform("size") >= MIN_ROWS_PER_ARM]


def next_champion(
    night: int, config: Config, log: pd.DataFrame, ledger: list[Entry], champion: Champion | None, users: int
) -> Champion:
    held_out, as_of = log["user_id"] % 5 == 0, date_of(night)
    rows, profile, _ = frames.prepare(without_small_arms(log[~held_out]), ROLES)
    challenger = DiscoModel().fit_prepared(with_change(profile, ledger, as_of, night), [rows])
    holdout = _prepared(log[held_out])
    evaluator = Evaluator(
        challenger,
        champion and champion.model,
        budget=config.budget,
        sample=holdout,
        forecast=forecasts_from_past,
    )
    evaluation = evaluator.conclude(evaluator.summarise(holdout))

    def reviewed(safety: Safety, found: Assessment | None) -> Safety:
        return review_ledger(review_holdout(safety, as_of, found, config.budget, users), as_of, ledger)

    if champion:
        champion.safety = reviewed(champion.safety, evaluation.champion)
        champion.personal = _spends_personally(evaluation.champion)
    safety = reviewed(inherited(champion and champion.safety, evaluation, as_of), evaluation.challenger)
    decision = decide(
        evaluation,
        champion and night - champion.trained_on,
        age_limit(
            config.promotion, challenger.profile.treatment, (champion.trained_on if champion else 0) - WINDOW
        ),
        challenger_hold=safety.hold,
        champion_hold=champion and champion.safety.hold,
        share_of_rows=challenger.profile.rows / champion.model.profile.rows if champion else 1,
    )
    return (
        Champion(challenger, night, safety, _spends_personally(evaluation.challenger))
        if decision.promote
        else champion
    )


def _spends_personally(found: Assessment | None) -> bool:
    return bool(found and found.history and found.history.used)


def _prepared(log: pd.DataFrame) -> pa.Table:
    names = {"user_id": columns.USER_HASH, "night": columns.TIME, "retained": columns.OUTCOME}
    names |= {"arm": columns.ARM, "propensity": columns.PROPENSITY}
    marks = {columns.RANDOM: True, columns.REPEATED: log.duplicated("user_id", keep=False)}
    return pa.table(log.assign(**marks).sort_values(["user_id", "night"]).rename(columns=names))
