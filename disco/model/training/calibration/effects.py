"""Fits how each arm's effect varies, on the wide path.

One function of the features is shared by the offers, each in its own proportion. Then each offer has one of
its own.
"""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from disco.model.training import collectives
from disco.model.training.calibration.comparison import Comparison, Part
from disco.model.training.hyperparameters import WIDE
from disco.model.training.regression.candidates import Candidates
from disco.model.training.regression.fitting import Fit, Regression
from disco.model.training.regression.sample import total, totals


def fit_effects(candidates: Candidates, comparison: Comparison, residual: Tensor, odds: float) -> list[Part]:
    """Parts that average zero. `odds` are those, a priori, that the shared one is not a constant."""
    residual = comparison.less_constants(residual)
    offers = (torch.arange(len(comparison.chances), device=residual.device) > 0).float()
    scales = (False, True) if total(comparison.scale != 1) else (False,)
    fitter = _Fitter(candidates, comparison, odds / len(scales))
    tried = [fitter.refit(Part(offers, scaled, Fit()), residual) for scaled in scales]
    parts = [max(tried, key=lambda part: part.fit.log_odds)]
    if len(offers) > 2:
        parts = _with_own_parts(replace(fitter, odds=odds), parts[0], residual)
    means = (float(collectives.average(comparison.values(part))) for part in parts)
    return [
        part._replace(fit=replace(part.fit, constant=part.fit.constant - mean))
        for part, mean in zip(parts, means, strict=True)
    ]


@dataclass(frozen=True)
class _Fitter:
    candidates: Candidates
    comparison: Comparison
    odds: float
    like: Fit = field(default_factory=Fit)
    own: bool = False  # whether the part is one offer's

    def refit(self, part: Part, residual: Tensor, rounds: int = WIDE.rounds) -> Part:
        rows = self.comparison
        contrast = part.loadings @ rows.surprise
        # Among many arms, the rows of the others say next to nothing about one offer's own part.
        by_arm = totals(torch.zeros_like(part.loadings).index_add_(0, rows.arm, rows.weight * contrast**2))
        alone = self.own and by_arm.max() > WIDE.own_rows_share * by_arm.sum()
        kept = rows.arm == int(by_arm.argmax()) if alone else torch.ones_like(rows.arm, dtype=torch.bool)
        rows, contrast, residual = rows.where(kept), contrast[kept], residual[kept]

        def derivatives(fitted: Tensor) -> tuple[Tensor, Tensor]:
            weighted = rows.weight * contrast
            return weighted * rows.clipped(residual - contrast * fitted), weighted * contrast

        scale = rows.scale if part.scaled else torch.ones_like(contrast)
        regression = Regression(self.candidates, rows.sample, derivatives, scale, self.odds, self.like)
        return part._replace(fit=regression.fit(part.fit, rounds))


def _with_own_parts(fitter: _Fitter, shared: Part, residual: Tensor) -> list[Part]:
    comparison, arms = fitter.comparison, torch.eye(len(shared.loadings), device=residual.device)
    if found := shared.fit.probability > WIDE.in_use:
        shared = fitter.refit(
            shared._replace(loadings=_proportions(comparison, shared, residual)), residual, 1
        )
    parts, residual = [shared], residual - comparison.fitted(shared)

    # An offer's own part is orthogonal to a shared one that was found. Two offers then have just one.
    overlap = comparison.information.to(arms) @ shared.loadings
    overlap *= found / (overlap @ shared.loadings).clamp_min(1e-30)
    offers = [int(overlap[1:].argmin()) + 1] if found and len(arms) == 3 else range(1, len(arms))
    own = replace(fitter, odds=fitter.odds / (2 if found else 2 * len(offers)), like=shared.fit, own=True)
    for offer in offers:
        parts.append(
            own.refit(Part(arms[offer] - overlap[offer] * shared.loadings, shared.scaled, Fit()), residual)
        )
        residual = residual - comparison.fitted(parts[-1])

    strong = [place for place, part in enumerate(parts) if part.fit.size > WIDE.refit_size]
    for place in strong if len(strong) > 1 else ():
        residual = residual + comparison.fitted(parts[place])
        parts[place] = (own if place else fitter).refit(parts[place], residual, 1)
        residual = residual - comparison.fitted(parts[place])
    return parts


def _proportions(comparison: Comparison, shared: Part, residual: Tensor) -> Tensor:
    """How much of the shared function each arm has: none for the control, and about 1 for an offer."""
    values, weight = comparison.values(shared), comparison.weight
    residual = residual - comparison.fitted(shared)
    design = comparison.surprise[1:] * (values - total(weight * values) / total(weight))
    gram, score = (
        totals((design * weight) @ design.T),
        totals(design @ (weight * comparison.clipped(residual))),
    )
    # The offers' mean is left free and then dropped, because these rows were used to fit the function.
    prior = (torch.eye(len(gram)) - 1 / len(gram)).double() / WIDE.proportion_spread**2
    change = torch.linalg.pinv(gram + comparison.noise(residual) * prior, hermitian=True) @ score
    return torch.cat([change.new_zeros(1), 1 + change - change.mean()]).to(weight)
