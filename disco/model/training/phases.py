"""The phases of a fit: outcomes under a group lasso that validation relaxes, calibration, and traits."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn

from disco.config.model import ModelSettings
from disco.data.labels import Table
from disco.data.profile import Profile
from disco.errors import DataError
from disco.model.findings import Findings
from disco.model.inputs import Input, all_inputs, ramps_first, slots_of
from disco.model.nn.predictor import Predictor
from disco.model.seeding import seeded
from disco.model.spec import ModelSpec, Sizes
from disco.model.training import collectives, objectives
from disco.model.training.calibration.steps import Calibration, calibrate
from disco.model.training.checkpoint import Checkpointer
from disco.model.training.cuda_graphs import ready_for_graphs
from disco.model.training.distillation import SAMPLE_ROWS, distil
from disco.model.training.examples import collect
from disco.model.training.history.steps import learn_histories
from disco.model.training.hyperparameters import HYPER, Schedule
from disco.model.training.input_selection import misfit_inputs, most_promising, penalty, significant
from disco.model.training.loop import Phase, minimise
from disco.model.training.repeats import Repeats, RepeatSampler
from disco.model.training.sides import learn_sides
from disco.model.training.traits import centre_embeddings, next_exposure_likelihood, pairs_of, trait_share

MAX_OFFSET = 1e6  # of the outcome, in its deviations


class Plan:
    """How much work a table of this size needs."""

    def __init__(self, profile: Profile, settings: ModelSettings, device: torch.device) -> None:
        rows = profile.rows
        sizes = HYPER.tiny, HYPER.small, HYPER.medium, HYPER.large
        size = next(each for each in sizes if rows <= each.max_rows)
        self.members, self.folds = size.members, size.folds
        largest = int(HYPER.max_batch * min(profile.outcome.rarity(HYPER.common_rate), HYPER.max_rarity))
        batch_size = min(max(rows // 16, HYPER.min_batch), largest)
        steps = max(size.min_steps, int(0.8 * math.sqrt(rows)), rows // batch_size)  # an epoch or more
        # A smaller batch is hardly quicker, so more workers take whole batches in fewer steps.
        at_once = collectives.count() * (HYPER.card_batches if device.type == "cuda" else 1)
        joined = max(min(at_once, steps / HYPER.min_joined_steps), 1)
        self.batch_size, steps = int(batch_size * joined), math.ceil(steps / joined)
        self.steps = min(steps, settings.max_steps or steps)  # in each phase
        self.trait_steps = min(HYPER.trait_steps, 2 * (settings.max_steps or HYPER.trait_steps))
        # Fewer steps must be longer ones, so this multiplies the learning rates.
        self.pace = math.sqrt(min(max(HYPER.usual_steps / steps, joined), HYPER.max_shortening))
        self.fine_pieces = min(rows // 64, 50 if rows <= HYPER.small.max_rows else 100)  # 64 rows a ramp
        self.trends = HYPER.trends
        if profile.outcome.binary and size == HYPER.large:
            self.trends = HYPER.trends._replace(learning_rate=HYPER.large_binary_rate)


def fit_predictor(
    profile: Profile,
    batches: Iterable[Table],
    settings: ModelSettings,
    device: torch.device,
    checkpointer: Checkpointer,
) -> tuple[Predictor, Findings]:
    values = profile.outcome.values
    if 0 < values.deviation * MAX_OFFSET < abs(values.mean):
        raise DataError(
            f"{profile.outcome.name!r} varies by {values.deviation:.3g} around {values.mean:.3g}, "
            "which is too little for 32-bit floats to hold. Subtract a constant from it."
        )
    with torch.enable_grad(), ready_for_graphs(device):
        fit = _Fit(profile, batches, settings, device, checkpointer)
        findings = fit.by_paper_loss() if settings.loss == "paper" else fit.by_likelihood()
        predictor = learn_sides(fit.predictor.to(device), fit.examples)
        return collectives.on_first_worker(predictor.for_scoring), findings


class _Fit:
    def __init__(
        self,
        profile: Profile,
        batches: Iterable[Table],
        settings: ModelSettings,
        device: torch.device,
        checkpointer: Checkpointer,
    ) -> None:
        self.seed, self.checkpointer = settings.seed, checkpointer
        self.plan = Plan(profile, settings, device)
        self.candidates = all_inputs(profile.features, profile.rows, HYPER.coarse_pieces)
        self.trend_inputs = tuple(each for each in self.candidates if not each.detail)
        members = 1 if settings.loss == "paper" else self.plan.members
        spec = ModelSpec.of(profile, self.trend_inputs, Sizes(members=members))
        labels = [(each.name, False) for each in profile.features if each.kind == "categorical"]
        slots = list(dict.fromkeys([*slots_of(self.candidates), *labels]))
        untrained = Predictor(spec, slots, self.seed).to(device)
        self.sampler = RepeatSampler(profile, self.seed)
        self.predictor, self.examples = collect(untrained, self.sampler.sift(batches), self.seed)
        fold = self.examples.fold_key % self.plan.folds
        self.held_out = fold == torch.arange(members, device=device)[:, None]

    def by_likelihood(self) -> Findings:
        self._learn_outcomes()
        self.predictor = collectives.on_first_worker(self._distilled).to(self.predictor.device)
        self.predictor, found = calibrate(self.predictor, self.examples, self.held_out)
        centre_embeddings(self.predictor, self.examples)
        self._learn_population()
        repeats = self.sampler.repeats(self.predictor)
        if not (repeats and self._learn_traits(repeats)):
            return self._findings(found, learned=False)
        findings = self._findings(found, learned=True)
        self.predictor, targeted = collectives.on_first_worker(
            lambda: learn_histories(self.predictor.cpu(), repeats)
        )
        history = "learned" if self.predictor.history else "no pattern"
        return findings.model_copy(update={"history": history, "targeted": findings.targeted or targeted})

    def by_paper_loss(self) -> Findings:
        phase = self._outcome_phase("paper", HYPER.trends._replace(length=4))
        loss = partial(objectives.paper_loss, self.predictor, self.examples)
        with seeded(self.seed):  # this loss draws samples
            self._minimise(replace(phase, loss=loss, parameters=_parameters(self.predictor), decay=0))
        self.predictor, found = calibrate(self.predictor, self.examples, self.held_out)
        return self._findings(found, learned=False)

    def _distilled(self) -> Predictor:
        predictor = self.predictor.changed({}).cpu()
        with seeded(self.seed):
            return distil(predictor, self.examples.values[:SAMPLE_ROWS].T.cpu())

    def _learn_outcomes(self) -> None:
        """Linear trends, then the short ramps that pass a score test, then weaker penalties."""
        profile = self.predictor.spec.profile
        self._minimise(self._outcome_phase("trends", self.plan.trends))
        self._refine("details", HYPER.details)
        min_gain = max(
            HYPER.min_gain / profile.rows, HYPER.min_gain_per_row / profile.outcome.rarity(HYPER.common_rate)
        )
        for number, schedule in enumerate(HYPER.relaxations, start=1):
            best = self.predictor
            phase = self._refine(f"relaxation_{number}", schedule)
            change = partial(objectives.change_in_means, best, self.predictor, self.examples)
            if phase.validate(change) > -min_gain:
                self.predictor = best
                break
        self._use_inputs(significant(self.predictor, self.examples))
        if not profile.outcome.binary:
            self._refit_means()

    def _refit_means(self) -> None:
        """The likelihood is the more efficient where its shape holds, so it gives way only where it fails."""
        for number, schedule in enumerate(HYPER.means, start=1):
            inputs = self.predictor.spec.inputs
            off = misfit_inputs(self.predictor, self.examples, ramps_first(inputs + self.trend_inputs))
            if not off:
                return
            self._use_inputs([*inputs, *off])
            loss = partial(objectives.outcome_means, self.predictor, self.examples)
            self._minimise(replace(self._outcome_phase(f"means_{number}", schedule), loss=loss))

    def _refine(self, name: str, schedule: Schedule) -> Phase:
        """Drops the inputs that are not significant, adds the most promising others, and trains."""
        kept = significant(self.predictor, self.examples)
        profile, in_use = self.predictor.spec.profile, {each.feature for each in kept}
        numbers = [each for each in profile.features if each.name in in_use and each.kind == "numeric"]
        fine = all_inputs(numbers, profile.rows, self.plan.fine_pieces)
        others = ramps_first((*self.candidates, *fine), without=kept)
        new = most_promising(self.predictor, self.examples, self.held_out, others, schedule.strength)
        self._use_inputs(kept + new)
        phase = self._outcome_phase(name, schedule)
        self._minimise(phase)
        return phase

    def _use_inputs(self, inputs: Sequence[Input]) -> None:
        self.predictor = self.predictor.with_inputs(inputs)

    def _outcome_phase(self, name: str, schedule: Schedule) -> Phase:
        predictor, steps = self.predictor, math.ceil(schedule.length * self.plan.steps)
        # Longer steps go stale sooner.
        averaged = math.ceil(steps / HYPER.rounds) if self.plan.pace > 1 else HYPER.averaged_steps
        return Phase(
            name=name,
            parameters=_parameters(
                predictor.abduction.feature_encoder, predictor.action.mechanism, predictor.lineup_offsets
            ),
            loss=partial(objectives.outcome_likelihood, predictor, self.examples, schedule.beta),
            rows=self.examples.rows,
            held_out=self.held_out,
            weight=self.examples.now.weight,
            steps=steps,
            batch_size=self.plan.batch_size,
            learning_rate=schedule.learning_rate * self.plan.pace,
            decay=HYPER.weight_decay,
            lasso=penalty(predictor, schedule.strength),
            averaged_steps=min(averaged, HYPER.averaged_steps),
        )

    def _learn_population(self) -> None:
        """Fits the embedding that stands in when a row has no features."""
        phase = Phase(
            name="population",
            parameters={"absent_x": self.predictor.abduction.absent_x},
            loss=partial(objectives.population_likelihood, self.predictor, self.examples),
            rows=self.examples.rows[:16_384],
            held_out=self.held_out,
            weight=self.examples.now.weight,
            steps=min(40, self.plan.steps),
            batch_size=512,
            learning_rate=0.2,
            decay=0,
        )
        self._minimise(phase)

    def _learn_traits(self, repeats: Repeats) -> bool:
        """Whether there were enough repeated exposures to learn from."""
        predictor = self.predictor
        rows = np.flatnonzero((repeats.last >= 0) & (repeats.weight > 0))[: HYPER.max_pairs]
        if len(rows) < HYPER.min_pairs:
            return False
        pairs = pairs_of(predictor, repeats, np.array_split(rows, collectives.count())[collectives.rank()])
        phase = Phase(
            name="traits",
            parameters=_parameters(predictor.abduction.trait_encoder, predictor.action.loadings),
            loss=next_exposure_likelihood(predictor, pairs),
            rows=torch.arange(len(pairs.weight), device=predictor.device),
            held_out=pairs.fold_key[None] % self.plan.folds == 0,
            weight=(pairs.weight / collectives.average(pairs.weight)).float(),
            steps=self.plan.trait_steps,
            batch_size=min(max(len(rows) // 8, 256), 1024),
            learning_rate=HYPER.trait_rate,
            decay=HYPER.weight_decay,
        )
        self._minimise(phase)
        return True

    def _minimise(self, phase: Phase) -> None:
        minimise(phase, self.checkpointer, self.seed)

    def _findings(self, found: Calibration, learned: bool) -> Findings:
        return Findings(
            effect_varies=found.effect_varies,
            targeted=found.targeted,
            layer3="learned" if learned else "assumed",
            trait_share=trait_share(self.predictor, self.examples),
            outcome_kind=self.predictor.family.kind,
        )


def _parameters(*modules: nn.Module | None) -> Mapping[str, nn.Parameter]:
    return dict(nn.ModuleList(module for module in modules if module is not None).named_parameters())
