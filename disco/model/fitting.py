"""A whole fit: screen the features, learn outcomes, calibrate, then learn traits."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from disco.config.learning import ModelSettings
from disco.model import objectives, ranks, selection
from disco.model.calibration import calibrate
from disco.model.encoding import Input, Table, all_inputs
from disco.model.examples import collect
from disco.model.findings import Findings, carry
from disco.model.journal import Journal, Progress
from disco.model.loop import Phase, minimise
from disco.model.predictor import Blueprint, Predictor
from disco.profile import Profile

FEWEST_PAIRS = 200
MOST_PAIRS = 200_000
FINE_STEPS = 22
LEARNING_RATE = 0.01
DECAY = 1.0


@dataclass(frozen=True)
class Plan:
    """How much work a table of this size needs."""

    members: int
    folds: int
    batch_size: int
    steps: int

    @classmethod
    def for_rows(cls, rows: int, settings: ModelSettings) -> "Plan":
        batch_size = min(max(rows // 40, 128), 4096)
        steps = max(640, int(1.5 * math.sqrt(rows)), 3 * rows // batch_size)
        members, folds = (5, 5) if rows <= 50_000 else (2, 8)
        return cls(members, folds, batch_size, min(steps, settings.max_steps or steps))


def fit_predictor(
    profile: Profile,
    batches: Iterable[Table],
    settings: ModelSettings,
    device: torch.device,
    on_progress: Callable[[Progress], None] | None = None,
    resume: Path | None = None,
) -> tuple[Predictor, Findings]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        fit = _Fit(profile, batches, settings, device, Journal(on_progress, resume))
        findings = fit.by_the_paper() if settings.loss == "paper" else fit.by_likelihood()
    return fit.predictor, findings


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
        self.plan = Plan.for_rows(profile.rows, settings)
        inputs = all_inputs(profile.features, profile.rows, FINE_STEPS)
        self.predictor = Predictor(Blueprint(profile=profile, inputs=inputs, members=self.plan.members)).to(
            device
        )
        self.examples = collect(self.predictor, batches, self.seed)

    def by_likelihood(self) -> Findings:
        predictor = self.predictor
        self._minimise(self._outcome_phase())
        self._prune()
        predictor = self.predictor
        varies = calibrate(predictor, self.examples, self._held_out(self.plan.members))
        self._learn_population()
        return self._findings(varies, learned=self._learn_traits())

    def by_the_paper(self) -> Findings:
        self._restart(self.predictor.blueprint.inputs, members=1)
        phase = self._outcome_phase()
        loss = objectives.paper_loss(self.predictor, self.examples)
        self._minimise(replace(phase, loss=loss, parameters=dict(self.predictor.named_parameters())))
        return self._findings(varies=True, learned=False)

    def _outcome_phase(self) -> Phase:
        predictor = self.predictor
        return Phase(
            name="outcomes",
            parameters=_parameters(predictor.abduction.portraitist, predictor.action.mechanism),
            loss=objectives.outcome_likelihood(predictor, self.examples),
            rows=torch.arange(len(self.examples.lot), device=predictor.device),
            held_out=self._held_out(predictor.blueprint.members),
            weight=self.examples.now.weight,
            steps=self.plan.steps,
            batch_size=self.plan.batch_size,
            learning_rate=LEARNING_RATE,
            decay=DECAY,
            shrink=selection.shrinker(predictor, 1.0),
        )

    def _prune(self) -> None:
        kept = selection.importance(self.predictor, self.examples) > 0.5
        state = self.predictor.state_dict()
        state["abduction.portraitist.selector"] = state["abduction.portraitist.selector"][..., kept]
        inputs = [
            each for each, keep in zip(self.predictor.blueprint.inputs, kept.tolist(), strict=True) if keep
        ]
        self._restart(inputs, self.plan.members)
        self.predictor.load_state_dict(state)

    def _restart(self, inputs: Sequence[Input], members: int) -> None:
        """New networks on some of the inputs."""
        old = self.predictor
        self.predictor = Predictor(
            Blueprint(profile=old.blueprint.profile, inputs=tuple(inputs), members=members)
        )
        self.predictor.to(old.device)
        slots = [old.encoder.slots.index(slot) for slot in self.predictor.encoder.slots]
        self.examples = self.examples._replace(values=self.examples.values[:, slots])

    def _learn_population(self) -> None:
        phase = replace(
            self._outcome_phase(),
            name="population",
            parameters={"absent_x": self.predictor.abduction.absent_x},
            loss=objectives.outcome_likelihood(self.predictor, self.examples, with_x=False),
            steps=min(96, self.plan.steps),
            batch_size=min(512, self.plan.batch_size),
            learning_rate=10 * LEARNING_RATE,
            shrink=None,
        )
        self._minimise(phase)

    def _learn_traits(self) -> bool:
        """Whether there were enough repeated exposures to learn from."""
        predictor, examples = self.predictor, self.examples
        rows = examples.following.weight.nonzero()[: MOST_PAIRS // ranks.count(), 0]
        count = ranks.total_rows(rows)
        if count < FEWEST_PAIRS:
            return False
        # Row 0 is there, with no weight, for a worker that holds no pair.
        pairs = objectives.pairs_of(predictor, examples, rows if len(rows) else rows.new_zeros(1))
        phase = Phase(
            name="traits",
            parameters=_parameters(predictor.abduction.reader, predictor.action.loadings),
            loss=objectives.next_exposure_likelihood(predictor, pairs),
            rows=torch.arange(len(pairs.row), device=predictor.device),
            held_out=self._held_out(1)[:, pairs.row],
            weight=examples.following.weight[pairs.row],
            steps=min(400, self.plan.steps),
            batch_size=min(max(count // 40, 256), 2048),
            learning_rate=LEARNING_RATE,
            decay=DECAY,
        )
        self._minimise(phase)
        return True

    def _held_out(self, members: int) -> Tensor:
        fold = self.examples.lot % self.plan.folds
        return fold == torch.arange(members, device=fold.device)[:, None]

    def _minimise(self, phase: Phase) -> float:
        return minimise(phase, self.journal, self.seed)

    def _findings(self, varies: bool, learned: bool) -> Findings:
        return Findings(
            effect_varies=varies,
            layer3="learned" if learned else "assumed",
            trait_share=carry(self.predictor, self.examples),
            outcome_kind=self.predictor.family.kind,
        )


def _parameters(*modules: nn.Module) -> Mapping[str, nn.Parameter]:
    return dict(nn.ModuleList(modules).named_parameters())
