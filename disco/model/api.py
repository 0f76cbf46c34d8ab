"""`DiscoModel`: the three layers of answers, on pandas, polars or Arrow frames."""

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
from disco.data.frame_checks import check_features
from disco.data.frame_kinds import as_pandas, frame_like, series_like, summary_like
from disco.data.labels import Label, Table, label_of, require_columns
from disco.data.profile import Profile
from disco.errors import ConfigError, DataError
from disco.model import storage
from disco.model.findings import Findings
from disco.model.inference import causation, explanation, scoring
from disco.model.inference.evidence import History, from_frame, logged_history, prepared_log, prepared_visits
from disco.model.inference.scoring import Question
from disco.model.nn.predictor import Predictor
from disco.model.progress_lines import ProgressLines
from disco.model.storage import Design
from disco.model.training.checkpoint import Checkpointer, Progress
from disco.model.training.phases import fit_predictor

__all__ = ["Design", "DiscoModel", "Progress", "Reduction"]

Reduction = Literal["expectation", "naive", "mode", "sample", "all_luck", "all_trait"]


MIN_TO_EXPLAIN_AMONG = 10


class Representation[Frame](NamedTuple):
    mean: Frame
    variance: Frame


class Interval[Frame](NamedTuple):
    low: Frame
    high: Frame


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
        self._device = device
        self._fitted: tuple[storage.Description, Predictor] | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, as scikit-learn's `clone` asks for them."""
        return dict(self.settings) | {"device": self._device}

    def set_params(self, **changes: Any) -> Self:
        """For the next fit."""
        changed = type(self)(**self.get_params() | changes)
        self.settings, self._device = changed.settings, changed._device
        return self

    def fit(
        self,
        frame: Any,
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
        sample_weight: Any = None,
        allow: Sequence[str] = (),
        progress: bool = True,
    ) -> Self:
        """Learns from a row for each exposure. With `offers`, the treatment columns are numeric doses.

        `random` is False if the arms were targeted, or names a column that marks the rows drawn at random.
        `cost` and `guardrails` name columns to learn beside the outcome. `allow` overrules checks, as in
        ["leak:COLUMN"].
        """
        treatments = [treatment] if isinstance(treatment, str) else treatment
        of_rows = user_id, time, propensity, random, outcome_window_days, cost, guardrails
        roles = frames.Roles(features, categorical, treatments, control, offers, outcome, *of_rows)
        if sample_weight is None:
            rows, profile, labels = frames.prepare(as_pandas(frame), roles)
        else:
            rows, profile, labels = frames.prepare_weighted(as_pandas(frame), roles, sample_weight)
        check_features(rows, profile, allow)
        weighted = sample_weight if isinstance(sample_weight, str) else sample_weight is not None
        design = Design(
            user_id=user_id, time=time, propensity=propensity, random=random, sample_weight=weighted
        )
        lines = ProgressLines() if progress else None
        return self.fit_prepared(profile, [rows], labels=labels, design=design, on_progress=lines)

    def fit_prepared(
        self,
        profile: Profile,
        batches: Iterable[Table],
        *,
        labels: tuple[Label, ...] = (),
        design: Design | None = None,
        on_progress: Callable[[Progress], None] | None = None,
        resume: Path | None = None,
    ) -> Self:
        """Learns from prepared `exposures`. Under torch.distributed, each worker brings its own rows."""
        checkpointer = Checkpointer(on_progress, resume)
        device = torch.device(self._device or ("cuda" if torch.cuda.is_available() else "cpu"))
        predictor, findings = fit_predictor(profile, batches, self.settings, device, checkpointer)
        description = storage.Description(
            settings=self.settings,
            findings=findings,
            labels=labels or profile.treatment.arms,
            spec=predictor.spec,
            design=design,
        )
        self._fitted = description, predictor
        return self

    def predict(self, frame: Any) -> Any:
        """Layer 1, E[Y | x, t]: a series."""
        users, outcome = as_pandas(frame), self.profile.outcome.name
        require_columns(users, self.profile.treatment.columns)
        means = self._ask(users.drop(columns=outcome, errors="ignore"), lambda each, _: each.factual.mean)
        return series_like(frame, pd.Series(means, index=users.index, name=outcome, dtype=float))

    def intervene[Frame](self, frame: Frame, *, history: Any = None) -> Frame:
        """Layer 2, E[Y(t) | x]: a column for each arm. With a log as `history`, given the past too."""
        users = as_pandas(frame)
        means, _ = scoring.personal(
            self.predictor, users, self._history(users, history), self.outcomes(users)
        )
        return _answer(frame, means, self.labels)

    def uplift[Frame](self, frame: Frame, *, history: Any = None) -> Frame:
        """`intervene` minus the control: a column for each offer."""
        users = as_pandas(frame)
        _, uplifts = scoring.personal(
            self.predictor, users, self._history(users, history), self.outcomes(users)
        )
        return _answer(frame, uplifts, self.labels[1:])

    def uplift_interval[Frame](self, frame: Frame, level: float = 0.95) -> Interval[Frame]:
        """Where the true uplift of users with each row's features lies. Each end is shaped like `uplift`."""
        if not 0 < level < 1:
            raise ConfigError(f"An interval's level lies between 0 and 1, unlike {level!r}.")
        if self.predictor.uncertainty is None:
            raise ConfigError("This model was saved before uplifts had intervals. Fit it again.")
        _, *ends = scoring.with_interval(self.predictor, as_pandas(frame), level)
        return Interval(*(_answer(frame, end, self.labels[1:]) for end in ends))

    def explain[Frame](self, frame: Frame, offer: Any, *, among: Any = None) -> Frame:
        """Each feature's Shapley value in the offer's uplift: a column for each feature.

        A row adds up to its uplift less the mean uplift of the frame, or of the users `among`.
        """
        users, others = as_pandas(frame), None if among is None else as_pandas(among, "among")
        if others is not None and others.empty:
            raise DataError("`among` has no rows.")
        if others is None and 0 < len(users) < MIN_TO_EXPLAIN_AMONG:
            warnings.warn(
                "These few users are set only against each other. Pass more as `among`.", stacklevel=2
            )
        found = explanation.shapley_values(self.predictor, users, others, self._position(offer))
        parts = np.column_stack([found.get(name, np.zeros(len(users))) for name in self.features])
        return _answer(frame, parts, self.features)

    def cost[Frame](self, frame: Frame, *, history: Any = None) -> Frame:
        """What each offer is expected to cost beyond the control. It is shaped like `uplift`."""
        if not self.profile.cost:
            raise ConfigError("The model has learned no cost. Name its column as `cost` in `fit`.")
        return _answer(frame, self._added(frame, self.profile.cost, history).clip(min=0), self.labels[1:])

    def guardrail[Frame](self, frame: Frame, name: str, *, history: Any = None) -> Frame:
        """What each offer is expected to add to one of `fit`'s `guardrails`. It is shaped like `uplift`."""
        if name not in self.profile.guardrails:
            raise ConfigError(f"The model's guardrails are {list(self.profile.guardrails)}, not {name!r}.")
        return _answer(frame, self._added(frame, name, history), self.labels[1:])

    def counterfactual[Frame](
        self, frame: Frame, reduction: Reduction = "expectation", *, seed: int = 0, history: Any = None
    ) -> Frame:
        """Layer 3, Y(t | e) for each arm, where e is whatever the row holds of x, t and y, and any past.

        `all_luck` and `all_trait` are two scenarios, and not bounds: see docs/model.md.
        """
        users = as_pandas(frame)
        pasts, timeline = self._history(users, history), self.profile.timeline
        if pasts and timeline and self.profile.outcome.name in users and timeline.time not in users:
            raise DataError(f"Rows with an outcome need {timeline.time!r}, or `history` may count it twice.")
        if reduction == "sample":
            draws = np.random.default_rng(seed).standard_normal((len(self.arms), len(users)), np.float32)
            found = self._ask(users, lambda each, rows: each.at(torch.from_numpy(draws[:, rows])), pasts)
        elif reduction in get_args(Reduction):
            found = self._ask(users, lambda each, _: getattr(each, reduction)(), pasts)
        else:
            raise ConfigError(f"The reduction must be one of {get_args(Reduction)}, not {reduction!r}.")
        return _answer(frame, found.T, self.labels)

    def quantile[Frame](self, frame: Frame, level: float) -> Frame:
        """A quantile of Y(t | e) for each arm."""
        if not 0 < level < 1:
            raise ConfigError(f"A quantile's level lies between 0 and 1, unlike {level!r}.")
        found = self._ask(as_pandas(frame), lambda each, _: each.at(torch.tensor(float(ndtri(level)))))
        return _answer(frame, found.T, self.labels)

    def subpopulation(self, frame: Any) -> Any:
        """Algorithm 1: E[Y(t)] for a user drawn at random from these rows."""
        return summary_like(frame, self.counterfactual(as_pandas(frame)).mean())

    def abduct[Frame](self, frame: Frame) -> Representation[Frame]:
        """The mean and variance of each row's representation. No evidence gives the prior, 0 and 1."""
        mean, variance = self._ask(as_pandas(frame), lambda each, _: each.representation())
        traits = self.predictor.spec.sizes.traits
        names = [f"trait_{n}" for n in range(traits)] + [f"portrait_{n}" for n in range(len(mean) - traits)]
        return Representation(*(_answer(frame, part.T, names) for part in (mean, variance)))

    def causation[Frame](self, frame: Frame, offer: Any) -> Frame:
        """For users with each row's features: PN, PS and PNS of the offer with their bounds, and PC."""
        users = as_pandas(frame)
        return frame_like(frame, causation.table(*self._causes(users, offer)).set_axis(users.index))

    def population_causation(self, frame: Any, offer: Any) -> Any:
        """The same for the rows together."""
        causes = self._causes(as_pandas(frame), offer)
        return summary_like(frame, causation.pool(causation.table(*causes), *causes[:2]))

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

    def comparable[Frame](self, frame: Frame) -> Frame:
        """For each offer, whether the log held users like this one both with it and with the control."""
        return _answer(frame, self.overlap(as_pandas(frame)), self.labels[1:], bool)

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
    def labels(self) -> tuple[Label, ...]:
        """The arms as the training frame spelled them."""
        return self._description.labels

    @property
    def design(self) -> Design | None:
        """The columns that said who got each arm, when, and with what chance, if the model records them."""
        if self._description.design or not (timeline := self.profile.timeline):
            return self._description.design
        random = timeline.random or self.profile.treatment.assignment != "targeted"
        return Design(
            user_id=timeline.user_id, time=timeline.time, propensity=timeline.propensity, random=random
        )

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

    def _history(self, users: pd.DataFrame, log: Any) -> History | None:
        if log is None:
            return None
        if not (self.predictor.history and (timeline := self.profile.timeline)):
            why = "no pattern in users' pasts" if self.findings.history == "no pattern" else "no histories"
            warnings.warn(f"`history` changes nothing, because training found {why}.", stacklevel=3)
            return None
        return logged_history(self.predictor, as_pandas(log, "history"), users, timeline)

    def _added(self, frame: Any, name: str, history: Any) -> np.ndarray:
        users = as_pandas(frame)
        levels = self.side_outcomes(users, self.intervene(users, history=history).to_numpy())[name]
        added: np.ndarray = levels[:, 1:] - levels[:, :1]
        return added

    def _ask(self, users: pd.DataFrame, question: Question, history: History | None = None) -> np.ndarray:
        return scoring.ask(self.predictor, from_frame(self.predictor, users), question, history)

    def _causes(self, users: pd.DataFrame, offer: Any) -> np.ndarray:
        if not self.profile.outcome.binary:
            raise ConfigError("Probabilities of causation need an outcome that is 0 or 1.")
        arm = self._position(offer)
        return self._ask(users, lambda each, _: each.causes(arm)).astype(float)

    def _position(self, offer: Any) -> int:
        if label_of(offer) not in self.arms[1:]:
            raise DataError(
                f"The model was never trained on {offer!r} as an offer. Its offers are {self.arms[1:]}."
            )
        return self.arms.index(label_of(offer))


def _answer[Frame](frame: Frame, values: np.ndarray, names: Sequence[Label], dtype: type = float) -> Frame:
    """In the library of `frame`, and with its index if it has one."""
    index = frame.index if isinstance(frame, pd.DataFrame) else None
    return frame_like(frame, pd.DataFrame(values, index, pd.Index(names), dtype))
