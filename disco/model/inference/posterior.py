"""Layer 3: what is known of each row's user, and the answers that follow. Answers are (arms, rows)."""

from functools import cached_property

import torch
from torch import Tensor

from disco.model.inference.evidence import Evidence
from disco.model.nn.abduction import Trait
from disco.model.nn.predictor import Context, Predictor, Treated
from disco.model.outcomes.family import Forecast, Normal


class Posterior:
    """From each row's own x, t and y."""

    def __init__(self, predictor: Predictor, evidence: Evidence) -> None:
        self.predictor, self.family, self.evidence = predictor, predictor.family, evidence
        self.users = predictor.users(evidence.values, evidence.has_x)
        self.has_y = evidence.outcome.isfinite()
        self.y = self.family.winsorise(evidence.outcome.nan_to_num(0, 0, 0))

    @cached_property
    def factual(self) -> Forecast:
        return self.predictor.forecast(self.users, self.evidence.treated)

    @cached_property
    def context(self) -> Context:
        return self.predictor.context(self.users.embedding, self.evidence.has_x)

    @cached_property
    def trait(self) -> Trait:
        score = self.family.score(self.factual, self.y)
        return self.predictor.trait(self.context, self.evidence.treated, score, self.has_y)

    def expectation(self) -> Tensor:
        return self._or_layer_2(self.family.expectation(*self._distribution()))

    def naive(self) -> Tensor:
        """Eq. 9: ActionNet's mean at AbductionNet's mean, as if the trait were known."""
        return self.family.expectation(*self._distribution(trait_is_known=True))

    def mode(self) -> Tensor:
        return self.family.mode(*self._distribution())

    def at(self, deviations: Tensor) -> Tensor:
        """The outcome whose score lies this many deviations above its mean: a quantile, or a sample."""
        forecasts, belief = self._distribution()
        return self.family.outcome(forecasts, belief.mean + belief.deviation * deviations.to(belief.mean))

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

    def _distribution(self, *, trait_is_known: bool = False) -> tuple[Forecast, Normal]:
        trait = self.trait._replace(variance=self.trait.variance * 0) if trait_is_known else self.trait
        beliefs = [
            self.predictor.belief(self.context, trait, code)
            for code in self.predictor.arm_codes.split(1, dim=1)
        ]
        return self.users.forecasts, Normal(*(torch.stack(parts) for parts in zip(*beliefs, strict=True)))

    def _or_layer_2(self, answer: Tensor) -> Tensor:
        return torch.where(self.has_y, answer, self.users.forecasts.mean)
