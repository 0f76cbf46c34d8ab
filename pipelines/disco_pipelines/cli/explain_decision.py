"""Why the budget gave one user their arm, in words."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from disco.allocation.assignments import GROUP, Assigner
from disco.allocation.limits import config_key
from disco.allocation.reasons import NoOffer
from disco.config import Config
from disco.data.profile import Treatment
from disco_pipelines.cli.summary import aligned
from disco_pipelines.night.publishing import Manifest
from disco_pipelines.report.wording import number

REASONS = {
    NoOffer.INELIGIBLE: "They are not eligible.",
    NoOffer.COOLDOWN: "They had an offer {days_since_offer:.3g} days ago, and the cooldown is {cooldown:g}.",
    NoOffer.WINDOW_OPEN: "They were in a draw {days_since_draw:.3g} days ago, and its window is still open.",
    NoOffer.HELD_BACK: "They were listed, and then held back at random to measure the list by.",
    NoOffer.ON_HOLD: "The model is on hold, so only exploration gives offers.",
    NoOffer.NO_GAIN: "No offer that they could get is expected to gain anything.",
    NoOffer.MIN_RETURN: "No offer gains enough for its cost to meet budget.min_return.",
    NoOffer.BUDGET: "budget.total gains more when it is spent on other users.",
    NoOffer.GROUP_TOTAL: "Their group's total, in budget.totals, gains more when it is spent on other users.",
    NoOffer.MAX_USERS: "The places under budget.max_users gain more when other users have them.",
    NoOffer.GUARDRAIL: "No offer gains enough for what it adds to budget.guardrails.",
}
# These apply whatever the gains are.
OVERRULING = NoOffer.INELIGIBLE, NoOffer.COOLDOWN, NoOffer.WINDOW_OPEN, NoOffer.HELD_BACK, NoOffer.ON_HOLD


@dataclass(frozen=True)
class Decision:
    """An offer's cutoff is the gain that the night's limits ask of it. The best has the most to spare."""

    config: Config
    manifest: Manifest
    scores: Mapping[str, Any]
    given: Mapping[str, Any]  # the user's row of `assignments`
    arms: pd.DataFrame  # gain, cost, cutoff and whether it competes; the control first
    charges: pd.DataFrame  # each arm's cutoff, by the config key that sets that part of it

    @classmethod
    def of(
        cls,
        config: Config,
        manifest: Manifest,
        treatment: Treatment,
        scores: pa.Table,
        given: Mapping[str, Any],
    ) -> Self:
        assigner = Assigner.of(
            treatment, _as_published(config, manifest), manifest.as_of, scores.column_names, manifest.personal
        )
        user = replace(assigner, cost_factors=manifest.cost_factors).candidates(scores)
        limits, names = assigner.limits, list(assigner.price_list.arms)
        keys = [config_key(limits.kinds[at], limits.names[at]) for at in limits.places(user.group)[0]]
        prices = {limit.key: limit.price for limit in manifest.limits}
        charges = pd.DataFrame(limits.usage(user)[0] * [prices.get(key, 0) for key in keys], names, keys)
        charges["min_return"] = (limits.min_return or 0) * user.costs[0]
        by_arm = {"gain": user.gains[0], "cost": user.costs[0], "competes": user.comparable[0]}
        arms = pd.DataFrame(by_arm, names).assign(cutoff=charges.sum(axis=1))
        return cls(config, manifest, scores.to_pylist()[0], given, arms, charges.loc[:, charges.any()])

    @property
    def ranked(self) -> list[str]:
        """The arms that compete, the best first."""
        spare = (self.arms["gain"] - self.arms["cutoff"])[self.arms["competes"]]
        return list(spare.sort_values(ascending=False, kind="stable").index)

    @property
    def main_offer(self) -> str | None:
        """The one given, or else the one that came nearest."""
        scored = list(self.manifest.arms)[1:]
        return next((arm for arm in (self.given["arm"], *self.ranked) if arm in scored), None)

    def sentences(self) -> Iterator[str]:
        arm, reason = self.given["arm"], self.given.get("reason")
        if self.given["explored"]:
            why = "That was drawn at random, so that later nights can learn from it."
        elif reason:
            why = REASONS[NoOffer(reason)].format(**self.scores, cooldown=self.config.cooldown_days)
        elif arm == self.arms.index[0]:  # an older release published it, without reasons
            why = "The night recorded no reason." if self.given["eligible"] else REASONS[NoOffer.INELIGIBLE]
        else:
            why = "The list gains most by giving it to them."
        yield f"They got {self._named(arm)}. {why}"
        others = [each for each in self.ranked if each != arm]
        if not (self.manifest.limits and others) or reason == NoOffer.NO_GAIN:
            return
        if arm == self.ranked[0]:
            yield f"The runner-up was {self._named(others[0])}."
        elif self.given["explored"] or reason in OVERRULING:
            yield f"By gains and cutoffs alone, they would have got {self._named(others[0])}."
        else:
            yield (
                f"The runner-up was {self._named(others[0])}. It looks better below, as cutoffs leave out "
                "what exploration costs, and the rounding to whole users."
            )

    def table(self) -> Iterator[str]:
        if not self.manifest.limits:  # an older release published it, without the prices
            return
        rows = [("offer", "gain", "cost", "cutoff", "to spare")]
        for label, (gain, cost, competes, cutoff) in self.arms[1:].iterrows():
            spare = number(gain - cutoff, "+", gain) if competes else "given only by exploration"
            rows.append((str(label), number(gain, "+"), number(cost), number(cutoff, "+", gain), spare))
        yield from aligned(rows)
        yield f"Gains {'include history' if self.manifest.personal else 'come from the features alone'}."
        if (offer := self.main_offer) and offer in self.charges.index:
            parts = (
                f"{number(part)} for budget.{key}" for key, part in self.charges.loc[offer].items() if part
            )
            yield f"The cutoff of {offer!r} is {' and '.join(parts) or '0, as no limit binds it'}."

    def _named(self, arm: str) -> str:
        return "no offer" if arm == self.arms.index[0] else repr(arm)


def _as_published(config: Config, manifest: Manifest) -> Config:
    """With that night's limits, whatever the config says now."""
    assert config.budget
    limits: dict[str, Any] = {
        kind: {limit.name: limit.amount for limit in manifest.limits if limit.kind == kind}
        for kind in ("guardrails", "max_users", "totals")
    }
    limits |= {"min_return": manifest.min_return, "by": GROUP if limits["totals"] else None}
    exposures = config.exposures.model_copy(update={"better": manifest.better})
    return config.model_copy(
        update={"budget": config.budget.model_copy(update=limits), "exposures": exposures}
    )
