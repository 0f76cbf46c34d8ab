"""Layer 3 for rows whose pasts count."""

from functools import cached_property

import torch
from torch import Tensor

from disco.model.inference.evidence import Evidence
from disco.model.inference.filtering import Observed, every_arm, offer
from disco.model.inference.posterior import Posterior
from disco.model.nn.history import HistoryNet, Past, Traits, fade, update
from disco.model.nn.predictor import Predictor, Treated
from disco.model.outcomes.family import Forecast, Normal


class PersonalPosterior(Posterior):
    """A row's own t and y, where it has both, are one more exposure."""

    def __init__(self, predictor: Predictor, evidence: Evidence, net: HistoryNet, past: Past) -> None:
        super().__init__(predictor, evidence)
        self.net, self.running, self.traits = net, past.running, past.traits
        if self.has_y.any():
            self.traits = self._with_own_outcome(past)

    def expectation(self) -> Tensor:
        return self._means + self._doubt

    def rerun(self, treated: Treated) -> Tensor:
        forecast = self.predictor.forecast(self.users, treated)
        belief = self.net.belief(
            self.traits, offer(self.predictor, self.users, treated, forecast), self.running
        )
        mean = self.family.expectation(*self.family.given_parts(forecast, belief))
        return (mean + self._doubt.gather(0, treated.arm[None])[0]).clamp(*self.family.bounds)

    @cached_property
    def _means(self) -> Tensor:
        return self.family.expectation(*self._distribution())

    @cached_property
    def _doubt(self) -> Tensor:
        """Takes back the part of the change in uplift that is not trusted, and leaves the user's level."""
        added = self._means - self.users.forecasts.mean
        taken_back = (1 - self.net.trust) * (added - self.predictor.centre(added))
        return self.predictor.in_range(self._means - taken_back) - self._means

    def _with_own_outcome(self, past: Past) -> Traits:
        """A re-run comes one gap later, so that what passes sooner is luck."""
        net, own = self.net, Observed.of(self.predictor, self.users, self.evidence)
        loadings, shift = net.read(net.terms(own.offered, past.running))
        score = net.centred(own.score, own.offered, past.period, torch.zeros_like(self.has_y)).less(shift)
        traits = update(past.traits, loadings, net.luck(loadings, score), score, own.seen.float())
        return fade(traits, net.traits_left(net.spec.shortest_gap * own.seen[0]))

    def _distribution(self, *, trait_is_known: bool = False) -> tuple[Forecast, Normal]:
        arms = every_arm(self.predictor, self.users)
        beliefs = (self.net.belief(self.traits, each, self.running, known=trait_is_known) for each in arms)
        stacked = Normal(*(torch.stack(parts, dim=1) for parts in zip(*beliefs, strict=True)))
        return self.family.given_parts(self.users.forecasts, stacked)
