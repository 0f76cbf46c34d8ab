"""`DiscoModel`: the three layers of answers, on pandas frames."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri
from torch import Tensor

from disco.config.model import ModelSettings
from disco.data import frames
from disco.data.labels import Label, Table, label_of, require_columns
from disco.data.profile import Profile
from disco.errors import ConfigError, DataError
from disco.model import storage
from disco.model.findings import Findings
from disco.model.inference import causation, scoring
from disco.model.inference.evidence import History, from_frame, logged_history, prepared_log, prepared_visits
from disco.model.inference.scoring import Question
from disco.model.nn.predictor import Predictor
from disco.model.training.checkpoint import Checkpointer, Progress
from disco.model.training.phases import fit_predictor

__all__ = ["DiscoModel", "Progress", "Reduction"]

Reduction = Literal["expectation", "naive", "mode", "sample", "all_luck", "all_trait"]


class Representation(NamedTuple):
    mean: pd.DataFrame
    variance: pd.DataFrame


class DiscoModel:
    """What each treatment would do for each user, learned from a log of who got what."""

    def __init__(
        self,
        seed: int = 0,
        *,
        loss: Literal["likelihood", "paper"] = "likelihood",
        max_steps: int | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        """`device` is where it trains: by default a GPU, if there is one."""
        self.settings = ModelSettings(seed=seed, loss=loss, max_steps=max_steps)
        self._device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._fitted: tuple[storage.Description, Predictor] | None = None

    def fit(
        self,
        frame: pd.DataFrame,
        features: Sequence[str],
        treatment: str | Sequence[str],
        control: Any,
        outcome: str,
        user_id: str | None = None,
        time: str | None = None,
        propensity: str | None = None,
        *,
        categorical: Sequence[str] = (),
        offers: Mapping[str, frames.Dose] | None = None,
        random: bool | str = True,
        outcome_window_days: float = 0,
        cost: str | None = None,
        guardrails: Sequence[str] = (),
    ) -> Self:
        """Learns from a row for each exposure. With `offers`, the treatment columns are numeric doses.

        `random` is False if the arms were targeted, or names a column that marks the rows drawn at random.
        `cost` and `guardrails` name columns to learn beside the outcome.
        """
        treatments = [treatment] if isinstance(treatment, str) else treatment
        of_rows = user_id, time, propensity, random, outcome_window_days, cost, guardrails
        roles = frames.Roles(features, categorical, treatments, control, offers, outcome, *of_rows)
        rows, profile, labels = frames.prepare(frame, roles)
        return self.fit_prepared(profile, [rows], labels=labels)

    def fit_prepared(
        self,
        profile: Profile,
        batches: Iterable[Table],
        *,
        labels: tuple[Label, ...] = (),
        on_progress: Callable[[Progress], None] | None = None,
        resume: Path | None = None,
    ) -> Self:
        """Learns from prepared `exposures`. Under torch.distributed, each worker brings its own rows."""
        checkpointer = Checkpointer(on_progress, resume)
        predictor, findings = fit_predictor(profile, batches, self.settings, self._device, checkpointer)
        description = storage.Description(
            settings=self.settings,
            findings=findings,
            labels=labels or profile.treatment.arms,
            spec=predictor.spec,
        )
        self._fitted = description, predictor
        return self

    def predict(self, frame: pd.DataFrame) -> pd.Series:
        """Layer 1, E[Y | x, t]."""
        require_columns(frame, self.profile.treatment.columns)
        means = self._ask(
            frame.drop(columns=self.profile.outcome.name, errors="ignore"), lambda each, _: each.factual.mean
        )
        return pd.Series(means, index=frame.index, name=self.profile.outcome.name, dtype=float)

    def intervene(self, frame: pd.DataFrame, *, history: pd.DataFrame | None = None) -> pd.DataFrame:
        """Layer 2, E[Y(t) | x]: a column for each arm. With a log as `history`, given the past too."""
        means, _ = scoring.personal(
            self.predictor, frame, self._history(frame, history), self.outcomes(frame)
        )
        return pd.DataFrame(means, frame.index, self._description.labels, float)

    def uplift(self, frame: pd.DataFrame, *, history: pd.DataFrame | None = None) -> pd.DataFrame:
        """`intervene` minus the control: a column for each offer."""
        pasts = self._history(frame, history)
        _, uplifts = scoring.personal(self.predictor, frame, pasts, self.outcomes(frame))
        return pd.DataFrame(uplifts, index=frame.index, columns=self._description.labels[1:], dtype=float)

    def cost(self, frame: pd.DataFrame, *, history: pd.DataFrame | None = None) -> pd.DataFrame:
        """What each offer is expected to cost beyond the control. It is shaped like `uplift`."""
        if not self.profile.cost:
            raise ConfigError("The model has learned no cost. Name its column as `cost` in `fit`.")
        return self._added(frame, self.profile.cost, history).clip(lower=0)

    def guardrail(
        self, frame: pd.DataFrame, name: str, *, history: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """What each offer is expected to add to one of `fit`'s `guardrails`. It is shaped like `uplift`."""
        if name not in self.profile.guardrails:
            raise ConfigError(f"The model's guardrails are {list(self.profile.guardrails)}, not {name!r}.")
        return self._added(frame, name, history)

    def counterfactual(
        self,
        frame: pd.DataFrame,
        reduction: Reduction = "expectation",
        *,
        seed: int = 0,
        history: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """Layer 3, Y(t | e) for each arm, where e is whatever the row holds of x, t and y, and any past.

        `all_luck` and `all_trait` are two scenarios, and not bounds: see docs/model.md.
        """
        pasts, timeline = self._history(frame, history), self.profile.timeline
        if pasts and timeline and self.profile.outcome.name in frame and timeline.time not in frame:
            raise DataError(f"Rows with an outcome need {timeline.time!r}, or `history` may count it twice.")
        if reduction == "sample":
            draws = np.random.default_rng(seed).standard_normal((len(self.arms), len(frame)), np.float32)
            return self._by_arm(frame, lambda each, rows: each.at(torch.from_numpy(draws[:, rows])), pasts)
        if reduction not in get_args(Reduction):
            raise ConfigError(f"The reduction must be one of {get_args(Reduction)}, not {reduction!r}.")
        return self._by_arm(frame, lambda each, _: getattr(each, reduction)(), pasts)

    def quantile(self, frame: pd.DataFrame, level: float) -> pd.DataFrame:
        """A quantile of Y(t | e) for each arm."""
        if not 0 < level < 1:
            raise ConfigError(f"A quantile's level lies between 0 and 1, unlike {level!r}.")
        return self._by_arm(frame, lambda each, _: each.at(torch.tensor(float(ndtri(level)))))

    def subpopulation(self, frame: pd.DataFrame) -> pd.Series:
        """Algorithm 1: E[Y(t)] for a user drawn at random from these rows."""
        return self.counterfactual(frame).mean()

    def abduct(self, frame: pd.DataFrame) -> Representation:
        """The mean and variance of each row's representation. No evidence gives the prior, 0 and 1."""
        mean, variance = self._ask(frame, lambda each, _: each.representation())
        traits = self.predictor.spec.sizes.traits
        names = [f"trait_{n}" for n in range(traits)] + [f"portrait_{n}" for n in range(len(mean) - traits)]
        return Representation(*(pd.DataFrame(part.T, frame.index, names, float) for part in (mean, variance)))

    def causation(self, frame: pd.DataFrame, offer: Any) -> pd.DataFrame:
        """For users with each row's features: PN, PS and PNS of the offer with their bounds, and PC."""
        return causation.table(*self._causes(frame, offer)).set_axis(frame.index)

    def population_causation(self, frame: pd.DataFrame, offer: Any) -> pd.Series:
        """The same for the rows together."""
        causes = self._causes(frame, offer)
        return causation.pool(causation.table(*causes), *causes[:2])

    def outcomes(self, table: Table) -> np.ndarray:
        """Layer 2 as an array (rows, arms), from a frame or an Arrow table."""
        return scoring.outcomes(self.predictor, table)

    def personal_outcomes(self, exposures: Table) -> np.ndarray:
        """`outcomes` of prepared exposures, each given its own past among them."""
        history = History(prepared_log(self.predictor, exposures), prepared_visits(exposures))
        return scoring.personal(self.predictor, exposures, history, self.outcomes(exposures))[0]

    def side_outcomes(self, table: Table, outcomes: np.ndarray) -> dict[str, np.ndarray]:
        """The cost and the guardrails that go with these expected `outcomes`, (..., rows, arms), by name."""
        lines = scoring.side_lines(self.predictor, table)
        return {name: line[..., 0] + line[..., 1] * outcomes for name, line in lines.items()}

    def propensities(self, table: Table) -> np.ndarray:
        """Each arm's estimated chance (rows, arms). Unless the log was targeted, these are its shares."""
        return scoring.from_features(self.predictor, table, self.predictor.propensities)

    def overlap(self, table: Table) -> np.ndarray:
        """`comparable` as an array (rows, offers), from a frame or an Arrow table."""
        if not self.may_lack_comparisons:
            return np.ones((len(table), len(self.arms) - 1), bool)
        return scoring.from_features(self.predictor, table, self.predictor.overlap)

    def comparable(self, frame: pd.DataFrame) -> pd.DataFrame:
        """For each offer, whether the log held users like this one both with it and with the control."""
        return pd.DataFrame(self.overlap(frame), index=frame.index, columns=self._description.labels[1:])

    def save(self, path: str | PathLike[str]) -> None:
        storage.write(Path(path), self._description, self.predictor)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        fitted = storage.read(Path(path))
        model = cls(**fitted[0].settings.model_dump())
        model._fitted = fitted
        return model

    def to(self, device: str | torch.device) -> Self:
        """Scores on this device from now on."""
        self.predictor.to(device)
        return self

    def state_dict(self) -> dict[str, Tensor]:
        return self.predictor.state_dict()

    @property
    def predictor(self) -> Predictor:
        return self._require_fit()[1]

    @property
    def findings(self) -> Findings:
        return self._description.findings

    @property
    def profile(self) -> Profile:
        return self._description.spec.profile

    @property
    def arms(self) -> tuple[str, ...]:
        """The arms as text, the control first."""
        return self.profile.treatment.arms

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.profile.features)

    @property
    def used_features(self) -> tuple[str, ...]:
        """The features that scoring reads. Training dropped the rest."""
        used = {name for name, _ in self.predictor.encoder.slots}
        return tuple(name for name in self.features if name in used)

    @property
    def reads_history(self) -> bool:
        return self.predictor.history is not None

    @property
    def may_lack_comparisons(self) -> bool:
        """Whether `comparable` can be false: the log was targeted, or random for only some kinds of user."""
        return self.findings.targeted or self.predictor.coverage is not None

    @property
    def _description(self) -> storage.Description:
        return self._require_fit()[0]

    def _require_fit(self) -> tuple[storage.Description, Predictor]:
        if self._fitted is None:
            raise ConfigError("The model is not fitted yet: call `fit`, or `DiscoModel.load`.")
        return self._fitted

    def _history(self, frame: pd.DataFrame, log: pd.DataFrame | None) -> History | None:
        if log is None:
            return None
        if not (self.predictor.history and (timeline := self.profile.timeline)):
            why = "no pattern in users' pasts" if self.findings.history == "no pattern" else "no histories"
            warnings.warn(f"`history` changes nothing, because training found {why}.", stacklevel=3)
            return None
        return logged_history(self.predictor, log, frame, timeline)

    def _added(self, frame: pd.DataFrame, name: str, history: pd.DataFrame | None) -> pd.DataFrame:
        levels = self.side_outcomes(frame, self.intervene(frame, history=history).to_numpy())[name]
        return pd.DataFrame(levels[:, 1:] - levels[:, :1], frame.index, self._description.labels[1:], float)

    def _ask(self, frame: pd.DataFrame, question: Question, history: History | None = None) -> np.ndarray:
        return scoring.ask(self.predictor, from_frame(self.predictor, frame), question, history)

    def _by_arm(
        self, frame: pd.DataFrame, question: Question, history: History | None = None
    ) -> pd.DataFrame:
        return pd.DataFrame(
            self._ask(frame, question, history).T, frame.index, self._description.labels, float
        )

    def _causes(self, frame: pd.DataFrame, offer: Any) -> np.ndarray:
        if not self.profile.outcome.binary:
            raise ConfigError("Probabilities of causation need an outcome that is 0 or 1.")
        if label_of(offer) not in self.arms[1:]:
            raise DataError(
                f"The model was never trained on the offer {offer!r}. Its offers are {self.arms[1:]}."
            )
        arm = self.arms.index(label_of(offer))
        return self._ask(frame, lambda each, _: each.causes(arm)).astype(float)
