"""Fits the cost and the guardrails, by quasi-likelihood. `nn/side.py` has their form."""

from dataclasses import dataclass

import torch
from torch import Tensor

from disco.errors import DataError
from disco.limits import MIN_ROWS_PER_ARM
from disco.model.nn.predictor import Predictor
from disco.model.nn.side import link_derivative, unlink
from disco.model.spec import Link, SideSpec
from disco.model.training import collectives
from disco.model.training.calibration.wide_weights import wide_path
from disco.model.training.examples import Examples, Exposures
from disco.model.training.hyperparameters import SIDE, WIDE
from disco.model.training.regression.candidates import Candidates
from disco.model.training.regression.fitting import Fit, Regression
from disco.model.training.regression.sample import Sample, total, totals


@torch.no_grad()
def learn_sides(predictor: Predictor, examples: Examples) -> Predictor:
    profile, now = predictor.spec.profile, examples.now
    most = min(WIDE.max_rows, WIDE.max_cells // len(examples.slots or [0])) // collectives.count()
    candidates, specs = Candidates(predictor.spec, SIDE.pieces), []
    weights: dict[str, Tensor] = {}
    for place, name in enumerate(profile.sides):
        known = now.compared & (now.weight > 0) & now.sides[:, place].isfinite()
        rows = examples.rows[known][:most]
        side = _Side(predictor, Sample(examples, rows), now.take(rows), place)
        wide, path = wide_path(predictor, side.fit(candidates))
        specs.append(SideSpec(link=side.link, wide=wide, arms=side.measured_arms))
        own = {"fixed": side.fixed[:, None], "per_outcome": side.per_outcome[:, None]}
        weights |= {f"sides.{place}.{key}": part for key, part in own.items()}
        weights |= path.state_dict(prefix=f"sides.{place}.wide.")
        if not all(part.isfinite().all() for part in weights.values()):
            raise DataError(f"{name!r} could not be learned: its values are too large.")
    return predictor.changed(weights, sides=tuple(specs)) if specs else predictor


class _Side:
    def __init__(self, predictor: Predictor, sample: Sample, now: Exposures, place: int) -> None:
        profile, self.sample, self.now = predictor.spec.profile, sample, now
        self.arms, self.values = profile.treatment.arms, now.sides[:, place]
        self.lineups = int(max(collectives.gather(now.lineup.max().item() if len(now.lineup) else 0))) + 1
        counts = self._by_arm(torch.ones_like(self.values))
        self.measured_arms = tuple(
            arm for arm, n in zip(self.arms, counts, strict=True) if n >= MIN_ROWS_PER_ARM
        )
        self.link: Link = "log"
        if profile.sides[place] != profile.cost:
            if not total((self.values != 0) & (self.values != 1)):
                self.link = "logit"
            elif total(self.values < 0):
                self.link = "identity"
        self.fixed, self.per_outcome = self._base(profile.outcome.binary)
        self.base = self.fixed[now.arm] + self.per_outcome[now.arm] * now.outcome
        # A fixed price, or a plain percentage of the outcome, leaves nothing to explain.
        error, size = self._by_arm((self.values - self.base).abs()), self._by_arm(self.values.abs())
        self.varies = ((error > SIDE.exact * size) | (self.link != "log")) & (size > 0)
        self.weight = now.weight * self.varies[now.arm]

    def fit(self, candidates: Candidates) -> list[tuple[Tensor, Fit]]:
        """A function that all arms share, then one that the offers share, then each offer's own."""
        eye = torch.eye(len(self.arms))
        active = self.varies.cpu()
        offers = active & (eye[0] == 0)
        sets = [active, *([offers] if active[0] else []), *(eye[offers] > 0 if offers.sum() > 1 else [])]
        like = self._sizes(candidates) if self.link == "log" and active.any() else Fit()
        pieces, linked = [(active.float(), like)], like(self.sample, torch.ones_like(self.values))
        constants, of_time = self._constants(linked)
        linked += constants[self.now.arm] + of_time
        for place, members in enumerate(filter(torch.any, sets)):
            kept = members.to(self.now.arm.device)[self.now.arm]
            rows = _Rows(self.link, *(each[kept] for each in (self.values, self.base, self.weight, linked)))
            sample, ones = self.sample.where(kept), torch.ones_like(rows.base)
            odds = 1 if place <= active[0] else 1 / int(offers.sum())
            fit = Regression(candidates, sample, rows.derivatives, ones, odds, like, SIDE.max_rows).fit()
            # Less than this would only rank users who cannot be told apart.
            fit = fit if fit.size > WIDE.min_effect_size else Fit()
            like = like if like.groups else fit
            pieces.append((members.float(), fit))
            linked[kept] += fit(sample, ones)
        more, _ = self._constants(linked)
        return [*pieces, ((constants + more).cpu() * active, Fit(constant=1))]

    def _sizes(self, candidates: Candidates) -> Fit:
        """A start, from the amounts' logarithms. Robust steps alone would fall short of the largest."""
        kept = (self.values > 0) & (self.base > 0) & (self.weight > 0)
        logs, weight = torch.where(kept, (self.values / self.base).log(), 0), self.weight * kept
        logs -= (self._by_arm(weight * logs) / self._by_arm(weight)).nan_to_num(0)[self.now.arm]
        if total(weight * logs.abs()) <= SIDE.exact * total(weight):
            return Fit()
        rows = _Rows("identity", logs[kept], torch.ones_like(logs[kept]), weight[kept], torch.zeros(()))
        sample = self.sample.where(kept)
        fit = Regression(
            candidates, sample, rows.derivatives, rows.base, most=SIDE.max_rows, robust=False
        ).fit()
        return fit if fit.probability > WIDE.in_use else Fit()

    def _base(self, binary: bool) -> tuple[Tensor, Tensor]:
        """Each arm's line of the side on the outcome, where that explains much. Other lines are flat."""
        y, side, weight = self.now.outcome, self.values, self.now.weight
        size = self._by_arm(weight).clamp_min(1e-30)
        mean_y, mean = self._by_arm(weight * y) / size, self._by_arm(weight * side) / size
        if self.link != "log":
            return (self._by_arm(side != 0) > 0).float(), torch.zeros_like(mean)
        y, side = y - mean_y[self.now.arm], side - mean[self.now.arm]
        yy, ys, ss = (self._by_arm(weight * each) for each in (y * y, y * side, side * side))
        slope = torch.where(ys**2 > SIDE.min_explained * yy * ss, ys / yy, 0)
        # The line must stay above zero for any expected outcome.
        slope = slope.clamp(-mean / (1 - mean_y) if binary else 0 * mean, mean / mean_y)
        slope = torch.where((mean_y > 0) & (mean > 0) & (ss > 1e-10 * size * mean**2), slope, 0).nan_to_num(0)
        return (mean - slope * mean_y).clamp_min(0), slope

    def _constants(self, linked: Tensor) -> tuple[Tensor, Tensor]:
        """Each arm's constant, and each row's for its lineup, which keeps time from passing for an effect."""
        rows, arm, lineup = (
            _Rows(self.link, self.values, self.base, self.weight, linked),
            self.now.arm,
            self.now.lineup,
        )
        by_arm, by_lineup = torch.zeros_like(self.fixed), self.fixed.new_zeros(self.lineups)
        for _ in range(SIDE.newton_steps):
            for level, cell in [(by_lineup, lineup)] * (self.lineups > 1) + [(by_arm, arm)]:
                slopes = torch.stack(rows.derivatives(by_arm[arm] + by_lineup[lineup])).double()
                score, information = totals(slopes.new_zeros(2, len(level)).index_add_(1, cell, slopes))
                step = (score / information).nan_to_num(0, 0, 0).to(level)
                level += step if self.link == "identity" else step.clamp(-2, 2)
        usual = collectives.average(by_lineup[lineup])
        return by_arm + usual, by_lineup[lineup] - usual

    def _by_arm(self, values: Tensor) -> Tensor:
        sums = torch.zeros(len(self.arms), dtype=torch.float64, device=values.device)
        return totals(sums.index_add_(0, self.now.arm, values.double())).to(self.values)


@dataclass(frozen=True)
class _Rows:
    link: Link
    values: Tensor
    base: Tensor  # from the outcome that was observed, which takes its noise out of the fit
    weight: Tensor
    offset: Tensor

    def derivatives(self, fitted: Tensor) -> tuple[Tensor, Tensor]:
        mean = unlink(self.link, self.offset + fitted)
        curvature = self.base.clamp_min(0) * link_derivative(self.link, mean)
        return self.weight * (self.values - self.base * mean), self.weight * curvature
