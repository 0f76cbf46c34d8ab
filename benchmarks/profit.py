"""The true bill and gain of a list of percentage coupons, beside the peers' with a second model for cost.

python -m benchmarks.profit [ROWS] [PEER ...]
"""

import sys
import time
from datetime import date
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa

import disco
from benchmarks.reporting import markdown
from disco.allocation.assignments import Assigner
from disco.allocation.plan import Plan, solve
from disco.config import Config
from disco.data import frames
from disco.evaluation.assessment import Sums
from disco.evaluation.evaluator import Evaluator
from disco.evaluation.list_check import ListCheck
from disco.evaluation.spending import spend
from disco.model.published import forecasts_from_past, score_columns
from disco.simulate.coupons import DISCOUNTS, FEATURES, Coupons, simulate_coupons

OFFERS = list(DISCOUNTS)[1:]
WORLDS = range(100, 105)  # lower numbers served development
OUTCOMES = ("ordered", "revenue")
USERS, SHARE = 50_000, 0.25  # the budget is this share of the dearest coupon's cost for everyone
PEERS = ("S-learner", "X-learner", "DR-learner")


def product_list(log: pd.DataFrame, users: pd.DataFrame, outcome: str, total: float) -> pd.Series:
    """A night without engines or exploration: a fifth of the log is held out to correct the costs."""
    roles = {"treatment": "coupon", "control": "none", "outcome": outcome, "cost": "cost"}
    config = Config(
        name="profit",
        output="out",
        features=FEATURES,
        exposures={"path": "log", **roles},
        budget={"total": total, "explore": 0},
    )
    split = len(log) // 5
    model = disco.DiscoModel().fit(log[split:], FEATURES, **roles, progress=False)
    named = frames.Roles(FEATURES, (), ["coupon"], "none", None, outcome, None, None, None, cost="cost")
    held_out = pa.Table.from_pandas(frames.prepare(log[:split], named)[0], preserve_index=False)
    evaluator = Evaluator(model, None, budget=None, sample=held_out[:1], forecast=forecasts_from_past)
    scores = pa.table({"user_id": users.index, **score_columns(model, users)})

    def solved(assigner: Assigner) -> Plan:
        return solve(assigner.limits, assigner.exploration, lambda work: work(assigner.candidates(scores)))

    def check(assigner: Assigner, plan: Plan) -> Sums:
        return ListCheck(evaluator, assigner, plan).summarise(held_out)

    opening = Assigner.of(model.profile.treatment, config, date.today(), scores.column_names)
    assigner, plan, _ = spend(opening, solved, check)
    return pd.Series(np.array(assigner.price_list.arms)[plan.choose(assigner.candidates(scores))])


def peer_list(name: str, log: pd.DataFrame, users: pd.DataFrame, outcome: str, total: float) -> pd.Series:
    """It trains on the whole log. The control is free, so the cost under each offer is one regression."""
    from benchmarks.peers import Peer, TunedBoosting

    peer = Peer(name).fit(log, features=FEATURES, treatment="coupon", control="none", outcome=outcome)
    given = {offer: log[log["coupon"] == offer] for offer in OFFERS}
    costs = {
        offer: TunedBoosting().fit(peer.matrix(rows), rows["cost"].to_numpy()).predict(peer.matrix(users))
        for offer, rows in given.items()
    }
    return disco.allocate(peer.uplift(users), cost=pd.DataFrame(costs).clip(lower=0.01), total=total)


def judged(offers: pd.Series, truth: Coupons, outcome: str, total: float) -> dict[str, float]:
    """In percent. The best possible list has the same true bill, so that overspending earns nothing."""
    means = getattr(truth, outcome)
    uplift, cost = means[OFFERS].sub(means["none"], axis=0), truth.cost[OFFERS]

    def added(values: pd.DataFrame, given: pd.Series) -> float:
        return sum(values[offer][given == offer].sum() for offer in OFFERS)

    bill = added(cost, offers)
    best = added(uplift, disco.allocate(uplift, cost=cost, total=bill))
    return {"bill": 100 * bill / total, "gain": 100 * added(uplift, offers) / best}


def time_of_sides(rows: int) -> str:
    log = simulate_coupons(rows, 0, WORLDS[0]).log
    seconds = []
    for sides in ({}, {}, {"cost": "cost", "guardrails": ["unsubscribed", "returns"]}):  # the first warms up
        started = time.process_time()
        disco.DiscoModel().fit(log, FEATURES, "coupon", "none", "ordered", progress=False, **sides)
        seconds.append(time.process_time() - started)
    return f"A fit takes {seconds[1]:.1f} CPU seconds, and {seconds[2]:.1f} with a cost and two guardrails."


def main(rows: int, peers: list[str]) -> None:
    methods = {"DiscoModel": product_list} | {name: partial(peer_list, name) for name in peers}
    found = {}
    for world, outcome in product(WORLDS, OUTCOMES):
        log, truth = simulate_coupons(rows, 0, world).log, simulate_coupons(USERS, 1, world)
        total = SHARE * truth.cost[OFFERS[-1]].sum()
        for name, method in methods.items():
            offers = method(log, truth.log[FEATURES], outcome, total)
            found[outcome, name, world] = judged(offers, truth, outcome, total)
            print(outcome, name, world, found[outcome, name, world], file=sys.stderr, flush=True)
    table = pd.DataFrame(found).T.groupby(level=[0, 1], sort=False).agg(["mean", "min", "max"])
    print(
        markdown(
            table.set_axis([" ".join(name) for name in table], axis=1).rename_axis(["outcome", "method"])
        )
    )
    print(time_of_sides(rows))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200_000, sys.argv[2:] or list(PEERS))
