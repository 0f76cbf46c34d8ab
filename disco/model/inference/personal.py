"""Layer 3 for rows whose users have a past."""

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
        self.net, self.counts, self.traits = net, past.counts, past.traits
        if self.has_y.any():
            self.traits = self._with_own_outcome(past)

    def expectation(self) -> Tensor:
        return self.family.expectation(*self._distribution())

    def rerun(self, treated: Treated) -> Tensor:
        forecast = self.predictor.forecast(self.users, treated)
        belief = self.net.belief(
            self.traits, offer(self.predictor, self.users, treated, forecast), self.counts
        )
        return self.family.expectation(*self.family.given_parts(forecast, belief))

    def _with_own_outcome(self, past: Past) -> Traits:
        """A re-run comes one gap later, so that what passes sooner is luck."""
        net, own = self.net, Observed.of(self.predictor, self.users, self.evidence)
        loadings, shift = net.read(net.terms(own.offered, past.counts))
        score = net.centred(own.score, own.offered, past.period).less(shift)
        traits = update(past.traits, loadings, score, own.seen.float())
        return fade(traits, net.traits_left(net.spec.shortest_gap * own.seen[0]))

    def _distribution(self, *, trait_is_known: bool = False) -> tuple[Forecast, Normal]:
        arms = every_arm(self.predictor, self.users)
        beliefs = (self.net.belief(self.traits, each, self.counts, known=trait_is_known) for each in arms)
        stacked = Normal(*(torch.stack(parts, dim=1) for parts in zip(*beliefs, strict=True)))
        return self.family.given_parts(self.users.forecasts, stacked)
