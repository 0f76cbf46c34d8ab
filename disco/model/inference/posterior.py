"""Layer 3: what is known of each row's user, and the answers that follow. Answers are (arms, rows)."""

from typing import NamedTuple

import torch
from torch import Tensor

from disco.model.nn.predictor import Predictor, Treated
from disco.model.outcomes.family import Normal


class Evidence(NamedTuple):
    """Any of x, t and y for each row. Rows are on the last axis."""

    values: Tensor
    has_x: Tensor
    treated: Treated
    outcome: Tensor  # NaN where there is none

    def part(self, rows: slice, device: torch.device) -> "Evidence":
        values, has_x, outcome, *treated = (
            each[..., rows].to(device) for each in (self.values, self.has_x, self.outcome, *self.treated)
        )
        return Evidence(values, has_x, Treated(*treated), outcome)


class Posterior:
    def __init__(self, predictor: Predictor, evidence: Evidence) -> None:
        self.predictor, self.family, self.evidence = predictor, predictor.family, evidence
        self.users = predictor.users(evidence.values, evidence.has_x)
        self.factual = predictor.forecast(self.users, evidence.treated)
        self.has_y = evidence.outcome.isfinite()
        self.y = self.family.winsorise(evidence.outcome.nan_to_num(0, 0, 0))
        self.score = self.family.score(self.factual, self.y)
        self.context = predictor.context(self.users.embedding, evidence.has_x)
        self.trait = predictor.trait(self.context, evidence.treated, self.score, self.has_y)

    def expectation(self) -> Tensor:
        return self._or_layer_2(self.family.expectation(self.users.forecasts, self._beliefs()))

    def naive(self) -> Tensor:
        """Eq. 9: ActionNet's mean at AbductionNet's mean, as if the trait were known."""
        return self.family.expectation(self.users.forecasts, self._beliefs(trait_is_known=True))

    def mode(self) -> Tensor:
        return self.family.mode(self.users.forecasts, self._beliefs())

    def at(self, deviations: Tensor) -> Tensor:
        """The outcome whose score lies this many deviations above its mean: a quantile, or a sample."""
        belief = self._beliefs()
        return self.family.outcome(
            self.users.forecasts, belief.mean + belief.deviation * deviations.to(belief.mean)
        )

    def all_luck(self) -> Tensor:
        return self.users.forecasts.mean

    def all_trait(self) -> Tensor:
        return self._or_layer_2(self.family.rank_preserving(self.users.forecasts, self.factual, self.y))

    def rerun(self, treated: Treated) -> Tensor:
        """The expected outcome of each row under a treatment of its own: (rows,)."""
        belief = self.predictor.belief(self.context, self.trait, treated.code)
        return self.family.expectation(self.predictor.forecast(self.users, treated), belief)

    def causes(self, offer: int) -> Tensor:
        """P(y) under the offer and under the control, then PN, PS and PC, from x alone: (5, rows)."""
        layer_2 = self.users.forecasts.mean
        if_success, if_failure = self._given(offer, 1), self._given(0, 0)
        return torch.stack(
            [layer_2[offer], layer_2[0], 1 - if_success[0], if_failure[offer], if_success[offer]]
        )

    def representation(self) -> Tensor:
        """The mean and variance of z, (2, width, rows), in units where the prior is standard normal."""
        embedding = self.predictor.abduction.standardise(self.users.embedding, self.users.has_x).flatten(0, 1)
        # The paper's "variance near zero": x fixes the embedding.
        variance = torch.where(self.users.has_x, 1e-6, 1.0).expand_as(embedding)
        return torch.stack(
            [torch.cat([self.trait.mean, embedding]), torch.cat([self.trait.variance, variance])]
        )

    def _given(self, arm: int, outcome: float) -> Tensor:
        known = torch.ones_like(self.has_y)
        treated = Treated(self.predictor.arm_codes[:, [arm]] * known, known * arm, known)
        return Posterior(
            self.predictor, self.evidence._replace(treated=treated, outcome=known * float(outcome))
        ).expectation()

    def _beliefs(self, *, trait_is_known: bool = False) -> Normal:
        trait = self.trait._replace(variance=self.trait.variance * 0) if trait_is_known else self.trait
        beliefs = [
            self.predictor.belief(self.context, trait, code)
            for code in self.predictor.arm_codes.split(1, dim=1)
        ]
        return Normal(*(torch.stack(parts) for parts in zip(*beliefs, strict=True)))

    def _or_layer_2(self, answer: Tensor) -> Tensor:
        return torch.where(self.has_y, answer, self.users.forecasts.mean)
