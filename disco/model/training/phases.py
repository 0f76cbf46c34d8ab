"""A whole fit: learn outcomes under a penalty that validation relaxes, calibrate, then learn traits."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import torch
from torch import nn

from disco.config.model import ModelSettings
from disco.data.profile import Profile
from disco.errors import DataError
from disco.model.findings import Findings, carry
from disco.model.nn.encoding import Input, Table, all_inputs, in_basis_order, slots_of
from disco.model.nn.predictor import Blueprint, Predictor
from disco.model.outcomes.family import dilution
from disco.model.training import input_selection, objectives, workers
from disco.model.training.calibration import calibrate, centre_portraits
from disco.model.training.checkpoint import Journal, Progress
from disco.model.training.distillation import SAMPLE_ROWS, compress
from disco.model.training.examples import collect
from disco.model.training.loop import Phase, minimise
from disco.model.training.misfit import misfit_inputs

LARGEST_OFFSET = 1e6  # of the outcome, in its deviations
SMALL_ROWS = 30_000
LARGE_ROWS = 80_000
FEWEST_PAIRS = 200
MOST_PAIRS = 200_000
DECAY = 0.9
COARSE_STEPS = 10  # offered for every feature; those in use are also offered finer ones
# A weaker penalty must raise the log-likelihood by both of these, or it is chance or a trifle.
LEAST_GAIN = 2.0
LEAST_GAIN_PER_ROW = 1.5e-4


class Stage(NamedTuple):
    strength: float  # of the penalty on inputs
    length: float  # as a share of the plan's steps
    learning_rate: float
    evenness: float  # see `outcome_likelihood`


TRENDS = Stage(1.0, 1.0, 0.02, 0.75)
DETAILS = Stage(1.0, 1.0, 0.014, 0.25)
RELAXATIONS = [Stage(strength, 0.6, 0.008, 0.25) for strength in (0.7, 0.45, 0.25)]
MEANS = Stage(0.7, 1.0, 0.014, 0)
MOST_MENDINGS = 3


@dataclass(frozen=True)
class Plan:
    """How much work a table of this size needs."""

    members: int
    folds: int
    fine_steps: int
    batch_size: int
    steps: int  # in each phase
    trends: Stage

    @classmethod
    def of(cls, profile: Profile, settings: ModelSettings) -> Self:
        rows = profile.rows
        batch_size = min(max(rows // 16, 128), int(2048 * min(dilution(profile.outcome), 4)))
        steps = max(300, int(0.8 * math.sqrt(rows)), rows // batch_size)
        members, folds = (5, 5) if rows <= SMALL_ROWS else (3, 4) if rows <= LARGE_ROWS else (2, 8)
        # At the full rate, the noise of many binary outcomes drowns their faint effects before they grow.
        gentle = profile.outcome.binary and rows > LARGE_ROWS
        return cls(
            members,
            folds,
            min(rows // 64, 50 if rows <= SMALL_ROWS else 100),
            batch_size,
            min(steps, settings.max_steps or steps),
            TRENDS._replace(learning_rate=0.008) if gentle else TRENDS,
        )


def fit_predictor(
    profile: Profile,
    batches: Iterable[Table],
    settings: ModelSettings,
    device: torch.device,
    on_progress: Callable[[Progress], None] | None = None,
    resume: Path | None = None,
) -> tuple[Predictor, Findings]:
    values = profile.outcome.values
    if 0 < values.deviation * LARGEST_OFFSET < abs(values.mean):
        raise DataError(
            f"{profile.outcome.name!r} varies by {values.deviation:.3g} around {values.mean:.3g}, "
            "which is too little for 32-bit floats to hold. Subtract a constant from it."
        )
    # CUDA graphs are captured on the current card, whichever one holds the tensors.
    on_card = torch.cuda.device(device if device.type == "cuda" else -1)
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), on_card:
        torch.default_generator.manual_seed(settings.seed)
        fit = _Fit(profile, batches, settings, device, Journal(on_progress, resume))
        findings = fit.by_the_paper() if settings.loss == "paper" else fit.by_likelihood()
        return workers.by_the_first(fit.for_scoring), findings


class _Fit:
    def __init__(
        self,
        profile: Profile,
        batches: Iterable[Table],
        settings: ModelSettings,
        device: torch.device,
        journal: Journal,
    ) -> None:
        self.seed, self.journal = settings.seed, journal
        self.plan = Plan.of(profile, settings)
        self.candidates = all_inputs(profile.features, profile.rows, COARSE_STEPS)
        trends = tuple(each for each in self.candidates if not each.detail)
        members = 1 if settings.loss == "paper" else self.plan.members
        blueprint = Blueprint(profile=profile, inputs=trends, members=members)
        self.predictor = Predictor(blueprint, slots_of(self.candidates)).to(device)
        self.examples = collect(self.predictor, batches, self.seed)
        fold = self.examples.lot % self.plan.folds
        self.held_out = fold == torch.arange(members, device=device)[:, None]

    def by_likelihood(self) -> Findings:
        self._learn_outcomes()
        varies = calibrate(self.predictor, self.examples, self.held_out)
        centre_portraits(self.predictor, self.examples)
        self._learn_population()
        return self._findings(varies, learned=self._learn_traits())

    def by_the_paper(self) -> Findings:
        phase = self._outcome_phase("paper", TRENDS._replace(length=4))
        loss = objectives.paper_loss(self.predictor, self.examples)
        self._minimise(replace(phase, loss=loss, parameters=_parameters(self.predictor), decay=0))
        return self._findings(calibrate(self.predictor, self.examples, self.held_out), learned=False)

    def for_scoring(self) -> Predictor:
        """On the CPU, reading only the columns that it needs."""
        predictor = self.predictor.with_inputs(self.predictor.blueprint.inputs).cpu()
        needed = [self.examples.slots.index(slot) for slot in predictor.encoder.slots]
        return compress(predictor, self.examples.values[:SAMPLE_ROWS, needed].T.cpu())

    def _learn_outcomes(self) -> None:
        """Smooth trends, then the steps that the data asks for, then weaker penalties while they help."""
        profile = self.predictor.blueprint.profile
        self._minimise(self._outcome_phase("trends", self.plan.trends))
        self._refine("details", DETAILS)
        least_gain = max(LEAST_GAIN / profile.rows, LEAST_GAIN_PER_ROW / dilution(profile.outcome))
        for number, stage in enumerate(RELAXATIONS, start=1):
            best = self.predictor
            phase = self._refine(f"relaxation_{number}", stage)
            if phase.validate(objectives.change_in_means(best, self.predictor, self.examples)) > -least_gain:
                self.predictor = best
                break
        self._read(input_selection.useful(self.predictor, self.examples))
        if not profile.outcome.binary:
            self._mend_means()

    def _mend_means(self) -> None:
        """The likelihood is the more efficient where its shape holds, so it gives way only where it fails."""
        trends = [each for each in self.candidates if not each.detail]
        for number in range(1, MOST_MENDINGS + 1):
            inputs = self.predictor.blueprint.inputs
            if not (off := misfit_inputs(self.predictor, self.examples, in_basis_order((*inputs, *trends)))):
                return
            self._read([*inputs, *off])
            phase = self._outcome_phase(f"means_{number}", MEANS)
            self._minimise(replace(phase, loss=objectives.outcome_means(self.predictor, self.examples)))

    def _refine(self, name: str, stage: Stage) -> Phase:
        kept = input_selection.useful(self.predictor, self.examples)
        profile, in_use = self.predictor.blueprint.profile, {each.feature for each in kept}
        fine = all_inputs(
            [each for each in profile.features if each.name in in_use], profile.rows, self.plan.fine_steps
        )
        others = in_basis_order((*self.candidates, *fine), without=kept)
        self._read(
            kept
            + input_selection.newcomers(self.predictor, self.examples, self.held_out, others, stage.strength)
        )
        phase = self._outcome_phase(name, stage)
        self._minimise(phase)
        return phase

    def _read(self, inputs: Sequence[Input]) -> None:
        self.predictor = self.predictor.with_inputs(inputs, self.examples.slots)

    def _outcome_phase(self, name: str, stage: Stage) -> Phase:
        predictor = self.predictor
        return Phase(
            name=name,
            parameters=_parameters(
                predictor.abduction.portraitist, predictor.action.mechanism, predictor.lineup_offsets
            ),
            loss=objectives.outcome_likelihood(predictor, self.examples, stage.evenness),
            rows=self.examples.rows,
            held_out=self.held_out,
            weight=self.examples.now.weight,
            steps=math.ceil(stage.length * self.plan.steps),
            batch_size=self.plan.batch_size,
            learning_rate=stage.learning_rate,
            decay=DECAY,
            lasso=input_selection.penalty(predictor, stage.strength),
        )

    def _learn_population(self) -> None:
        phase = Phase(
            name="population",
            parameters={"absent_x": self.predictor.abduction.absent_x},
            loss=objectives.population_likelihood(self.predictor, self.examples),
            rows=self.examples.rows[:16_384],
            held_out=self.held_out,
            weight=self.examples.now.weight,
            steps=min(40, self.plan.steps),
            batch_size=512,
            learning_rate=0.2,
            decay=0,
        )
        self._minimise(phase)

    def _learn_traits(self) -> bool:
        """Whether there were enough repeated exposures to learn from."""
        predictor, examples = self.predictor, self.examples
        rows = examples.following.weight.nonzero()[: MOST_PAIRS // workers.count(), 0]
        count = workers.total_rows(rows)
        if count < FEWEST_PAIRS:
            return False
        # Row 0 is there, with no weight, for a worker that holds no pair.
        pairs = objectives.pairs_of(predictor, examples, rows if len(rows) else rows.new_zeros(1))
        phase = Phase(
            name="traits",
            parameters=_parameters(predictor.abduction.reader, predictor.action.loadings),
            loss=objectives.next_exposure_likelihood(predictor, pairs),
            rows=torch.arange(len(pairs.row), device=predictor.device),
            held_out=self.held_out[:1, pairs.row],
            weight=examples.following.weight[pairs.row],
            steps=2 * min(400, self.plan.steps),
            batch_size=min(max(count // 8, 256), 1024),
            # Held-out pairs hardly tell one trait share from another, so any round may be kept. At a
            # higher rate the share swings between rounds, and rounding decides which swing that is.
            learning_rate=0.003,
            decay=DECAY,
        )
        self._minimise(phase)
        return True

    def _minimise(self, phase: Phase) -> None:
        minimise(phase, self.journal, self.seed)

    def _findings(self, varies: bool, learned: bool) -> Findings:
        return Findings(
            effect_varies=varies,
            layer3="learned" if learned else "assumed",
            trait_share=carry(self.predictor, self.examples),
            outcome_kind=self.predictor.family.kind,
        )


def _parameters(*modules: nn.Module | None) -> Mapping[str, nn.Parameter]:
    return dict(nn.ModuleList(module for module in modules if module is not None).named_parameters())
