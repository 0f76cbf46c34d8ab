"""A user's pandas frame, checked and put in the form of the prepared `exposures` table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from disco import limits
from disco.data import columns
from disco.data.doses import nearest_offer
from disco.data.duplicate_rows import twin_sets
from disco.data.experiment_faults import (
    control_fault,
    cost_fault,
    outcome_fault,
    random_rows_fault,
    random_setting_fault,
    side_name_fault,
    small_arm_fault,
    time_fault,
)
from disco.data.history import Timeline
from disco.data.labels import Label, as_labels, as_numbers, label_of, require_columns
from disco.data.periods import OTHER_DOSE, count_by_hour, find_periods
from disco.data.profile import (
    SAMPLE_ROWS,
    Profile,
    assignment_of,
    describe_features,
    describe_outcome,
    describe_treatment,
)
from disco.data.weights import left_to_chance
from disco.errors import ConfigError, DataError

Dose = float | Sequence[float]

MAX_NUMBERS_AS_LABELS = 20  # different ones; text with more is an amount that was spelled oddly
FRACTION = r"\D{0,4}\d[\d,]*[.,]\d+\D{0,4}"  # with any unit, as in "USD 12.50"
FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Roles:
    """What the frame's columns mean."""

    features: Sequence[str]
    categorical: Sequence[str]
    treatment: Sequence[str]
    control: Any
    offers: Mapping[str, Dose] | None
    outcome: str
    user_id: str | None = None
    time: str | None = None
    propensity: str | None = None
    random: bool | str = True  # or a column that marks the rows assigned at random
    window: float = 0
    cost: str | None = None
    guardrails: Sequence[str] = ()

    @property
    def sides(self) -> tuple[str, ...]:
        return columns.sides(self.cost, self.guardrails)

    @property
    def timeline(self) -> Timeline | None:
        if not (self.user_id and self.time):
            return None
        random = self.random if isinstance(self.random, str) else None
        return Timeline(
            user_id=self.user_id,
            time=self.time,
            window=self.window,
            propensity=self.propensity,
            random=random,
        )

    def check(self, frame: pd.DataFrame) -> None:
        if isinstance(self.features, str) or not len(self.features):
            raise ConfigError("`features` must be a list of column names.")
        if len(self.features) > limits.MAX_FEATURES:
            raise ConfigError(
                f"{len(self.features):,} features are given; the limit is {limits.MAX_FEATURES:,}."
            )
        for name in self.features:
            if not isinstance(name, str) or name.startswith(columns.PREFIX):
                raise ConfigError(
                    f"The feature {name!r} needs a text name that does not start with {columns.PREFIX!r}."
                )
            if name in (self.outcome, *self.treatment):
                role = "outcome" if name == self.outcome else "treatment"
                raise ConfigError(f"{name!r} is the {role}, so it cannot also be a feature.")
        if unlisted := set(self.categorical) - set(self.features):
            raise ConfigError(f"`categorical` names {sorted(unlisted)}, which are not among the features.")
        if self.offers is None and len(self.treatment) > 1:
            raise ConfigError("A treatment of several columns needs `offers`: the doses to score.")
        if not isinstance(self.random, bool | str):
            raise ConfigError("`random` must be True, False, or the name of a column.")
        if self.random in (*self.features, *self.treatment, self.outcome):
            raise ConfigError(f"{self.random!r} marks the random rows, so it cannot have another role.")
        if not (isinstance(self.window, Real) and 0 <= self.window < np.inf):
            raise ConfigError(f"`outcome_window_days` must be a number of days, unlike {self.window!r}.")
        doses, logged = self.offers is not None, bool(self.propensity)
        if fault := random_setting_fault(self.random, doses=doses, propensity=logged):
            raise ConfigError(f"{fault}.")
        optional = [name for name in (self.user_id, self.time) if name]
        optional += [self.random] if isinstance(self.random, str) else []
        names = [*self.features, *self.treatment, self.outcome, *optional]
        if isinstance(self.guardrails, str):
            raise ConfigError("`guardrails` must be a list of column names.")
        if fault := side_name_fault(self.sides, [*names, self.propensity]):
            raise ConfigError(f"{fault[0].upper()}{fault[1:]}.")
        names += self.sides
        require_columns(frame, [*names, self.propensity] if self.propensity else names)
        if frame.empty:
            raise DataError("The frame has no rows.")
        for name in (*self.treatment, self.outcome, *optional):
            refuse_rows(frame, frame[name].isna().to_numpy(), f"{name!r} is missing")


def prepare(frame: pd.DataFrame, roles: Roles) -> tuple[pd.DataFrame, Profile, tuple[Label, ...]]:
    """The prepared rows, their profile, and the arms' labels as the frame has them."""
    roles.check(frame)
    features = list(dict.fromkeys(roles.features))
    outcome = as_numbers(roles.outcome, frame[roles.outcome])
    refuse_rows(frame, ~(np.abs(outcome) < 1e18), f"{roles.outcome!r} is infinite")
    gaps = np.full(len(frame), np.nan)
    random = read_flags(frame, roles.random) if isinstance(roles.random, str) else np.ones(len(frame), bool)
    given = gaps
    if roles.propensity:
        given = np.where(random, as_numbers(roles.propensity, frame[roles.propensity]), np.nan)
        refuse_rows(frame, random & np.isnan(given), f"{roles.propensity!r} is missing")
    refuse_rows(frame, (given <= 0) | (given > 1), f"{roles.propensity!r} is not a probability above 0")

    exposure = pd.DataFrame(
        {columns.OUTCOME: outcome, columns.PROPENSITY: given, **_treatments(frame, roles)}
    )
    time = read_times(frame, roles.time) if roles.time else gaps
    text = [name for name in features if name in roles.categorical or _holds_labels(name, frame[name])]
    if roles.user_id:
        user = pd.factorize(frame[roles.user_id], sort=True)[0]
    else:
        user = twin_sets(frame[features], exposure.assign(time=time))
    exposure = exposure.assign(**{columns.USER_HASH: user.astype(np.int64), columns.TIME: time})
    rows = pd.concat([frame[features].reset_index(drop=True), exposure], axis=1)
    rows = rows.assign(**{columns.RANDOM: random}, **_sides(frame, roles, exposure))
    times = rows.groupby(columns.USER_HASH)[columns.TIME]
    rows[columns.REPEATED] = times.transform("min") < times.transform("max") if roles.timeline else False
    finished, rows = rows, left_to_chance(rows)
    if rows.empty:
        raise DataError(f"{roles.propensity!r} is 1 in every row, so nothing was left to chance.")

    sample = rows.sample(SAMPLE_ROWS, random_state=0) if len(rows) > SAMPLE_ROWS else rows
    offers = _named_doses(roles)
    labels = tuple(offers) or _labels(rows, frame, roles)
    drawn = rows.loc[rows[columns.RANDOM], [columns.TIME, columns.ARM, columns.PROPENSITY]]
    counts = drawn[columns.ARM].value_counts()
    arm_rows = {arm: counts.get(arm, 0) for arm in map(label_of, labels)}
    assignment = assignment_of(roles.random, len(rows) - len(drawn))
    if assignment == "mixed" and (fault := random_rows_fault(str(roles.random), arm_rows)):
        raise DataError(fault[0].upper() + fault[1:])
    treatment = describe_treatment(roles.treatment, arm_rows, offers, rows, assignment)
    if offers and all(dose.distinct == 1 for dose in treatment.doses):
        raise DataError(f"Every row has the same dose in {list(roles.treatment)}.")
    if roles.time:
        arm = drawn[columns.ARM].astype(object).fillna(OTHER_DOSE) if offers else drawn[columns.ARM]
        counted = count_by_hour(drawn[columns.TIME].to_numpy(), arm, drawn[columns.PROPENSITY].to_numpy())
        treatment = treatment.over(find_periods(counted))
    y = rows[columns.OUTCOME]
    profile = Profile(
        rows=len(rows),
        features=describe_features(sample, features, text),
        treatment=treatment,
        timeline=roles.timeline,
        cost=roles.cost,
        guardrails=tuple(roles.guardrails),
        outcome=describe_outcome(
            roles.outcome,
            sample[columns.OUTCOME].to_numpy(),
            tails=y.to_numpy(),
            binary=bool(((y == 0) | (y == 1)).all()),
            zeros=(y == 0).mean(),
        ),
    )
    name = roles.treatment[0]
    fault = None if offers else control_fault(name, arm_rows) or small_arm_fault(name, arm_rows)
    if fault := fault or time_fault(roles.time, treatment) or outcome_fault(profile):
        raise DataError(fault[0].upper() + fault[1:])
    return finished, profile, labels


def prepare_weighted(
    frame: pd.DataFrame, roles: Roles, sample_weight: Any
) -> tuple[pd.DataFrame, Profile, tuple[Label, ...]]:
    """A row of weight 0 is left out."""
    weight = read_weights(frame, sample_weight)
    rows, profile, labels = prepare(frame[weight > 0], roles)
    rows[columns.WEIGHT] = weight[weight > 0]
    return rows, profile, labels


def read_weights(frame: pd.DataFrame, sample_weight: Any) -> np.ndarray:
    """From a column's name, or a number for each row. Those above 0 average 1."""
    if isinstance(sample_weight, str):
        require_columns(frame, [sample_weight])
        sample_weight = frame[sample_weight]
    if np.shape(sample_weight) != (len(frame),):
        raise ConfigError(
            f"`sample_weight` must name a column, or hold {len(frame):,} numbers: one for each row."
        )
    if isinstance(sample_weight, pd.Series) and not pairs_by_position(sample_weight.index, frame):
        raise DataError("`sample_weight` and the frame have different indexes. Put their rows in one order.")
    weight = as_numbers("sample_weight", pd.Series(np.asarray(sample_weight))).astype(np.float64)
    refuse_rows(
        frame, ~(np.isfinite(weight) & (weight >= 0)), "`sample_weight` is missing, negative or infinite"
    )
    if len(frame) and not weight.any():
        raise DataError("`sample_weight` is 0 in every row.")
    return np.asarray(weight / weight[weight > 0].mean()) if len(frame) else weight


def pairs_by_position(index: pd.Index, frame: pd.DataFrame) -> bool:
    """A default index says nothing about the order, unless the frame's is the same one shuffled."""
    unlabelled = index.equals(pd.RangeIndex(len(index))) and not frame.index.isin(index).all()
    return unlabelled or index.equals(frame.index)


def with_typed_features(rows: pd.DataFrame, profile: Profile) -> pd.DataFrame:
    """As Spark writes them, whatever the frame held: numbers as floats, and labels as text."""
    typed = {
        each.name: as_numbers(each.name, rows[each.name])
        if each.kind == "numeric"
        else as_labels(rows[each.name]).to_pandas().array
        for each in profile.features
    }
    return pd.concat([pd.DataFrame(typed, rows.index), rows.drop(columns=list(typed))], axis=1)


def refuse_rows(frame: pd.DataFrame, faulty: np.ndarray, fault: str) -> None:
    if faulty.any():
        raise DataError(
            f"{fault} in {faulty.sum():,} rows, such as those at {frame.index[faulty][:3].tolist()}."
        )


def _holds_labels(name: str, column: pd.Series) -> bool:
    """Text is labels, unless it is mostly amounts. Those are read as numbers, or refused with the cell."""
    kind = pd.api.types.infer_dtype(column)
    if kind not in ("string", "mixed", "mixed-integer"):
        return kind == "categorical"
    cells = pd.Series(column.dropna().unique(), dtype=object)
    readable = pd.to_numeric(cells, errors="coerce").notna()
    fractions = cells.astype(str).str.fullmatch(FRACTION)
    if readable.all():
        return kind == "string" and not (fractions.any() and len(cells) > MAX_NUMBERS_AS_LABELS)
    if (readable | fractions).sum() <= max(MAX_NUMBERS_AS_LABELS, len(cells) / 2):
        return True
    raise DataError(
        f"Column {name!r} holds mostly numbers, but also {cells[~readable].iloc[0]!r}. Make such cells "
        "numbers or gaps. If the column holds labels, list it in `categorical`."
    )


def read_flags(frame: pd.DataFrame, name: str) -> np.ndarray:
    flags = as_labels(frame[name]).to_pandas().astype(str).str.strip().str.lower().map(FLAGS)
    refuse_rows(frame, flags.isna().to_numpy(), f"{name!r} is not true or false")
    return np.asarray(flags, bool)


def read_times(frame: pd.DataFrame, name: str) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(frame[name]):
        return as_numbers(name, frame[name]).astype(np.float64)
    moments = pd.to_datetime(frame[name], format="ISO8601", utc=True, errors="coerce")
    refuse_rows(frame, moments.isna().to_numpy(), f"{name!r} is not a number or a date written year first")
    return ((moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy()


def _treatments(frame: pd.DataFrame, roles: Roles) -> dict[str, Any]:
    if roles.offers is None:
        return {columns.ARM: as_labels(frame[roles.treatment[0]]).to_pandas()}
    doses = {columns.dose(part): as_numbers(name, frame[name]) for part, name in enumerate(roles.treatment)}
    arms = _named_doses(roles)
    nearest = nearest_offer(np.column_stack([*doses.values()]), np.array([*arms.values()]))
    return doses | {columns.ARM: pd.Categorical.from_codes(nearest, pd.Index([*arms]))}


def _sides(frame: pd.DataFrame, roles: Roles, exposure: pd.DataFrame) -> dict[str, np.ndarray]:
    sides = {name: as_numbers(name, frame[name]) for name in roles.sides}
    if roles.cost:
        control = "control" if roles.offers else label_of(roles.control)
        unused = (exposure[columns.ARM] == control) | (exposure[columns.OUTCOME] == 0)
        cost = sides[roles.cost] = np.where(np.isnan(sides[roles.cost]) & unused, 0, sides[roles.cost])
        if fault := cost_fault(roles.cost, np.nansum(cost.clip(min=0)), -np.nansum(cost.clip(max=0))):
            raise DataError(fault[0].upper() + fault[1:])
    for name, values in sides.items():
        refuse_rows(frame, ~(np.abs(values) < 1e18), f"{name!r} is missing (write 0 for none) or infinite")
    return {columns.side(name): values for name, values in sides.items()}


def _labels(rows: pd.DataFrame, frame: pd.DataFrame, roles: Roles) -> tuple[Label, ...]:
    """The control and then the offers in order, each as the frame spells it."""
    name, control, arms = roles.treatment[0], label_of(roles.control), set(rows[columns.ARM].unique())
    if len(arms) > limits.MAX_ARMS:
        raise DataError(
            f"{name!r} has {len(arms):,} values; the limit is {limits.MAX_ARMS} arms. "
            "If it is a dose, pass `offers`."
        )
    values: list[Any] = frame[name].drop_duplicates().tolist()
    written = {label_of(value): value if isinstance(value, Label) else label_of(value) for value in values}
    offers = sorted((written[arm] for arm in arms - {control}), key=lambda arm: (isinstance(arm, str), arm))
    return written.get(control, control), *offers


def _named_doses(roles: Roles) -> dict[str, tuple[float, ...]]:
    if roles.offers is None:
        return {}
    if not roles.offers or "control" in roles.offers or len(roles.offers) >= limits.MAX_ARMS:
        raise ConfigError(f"`offers` must name 1 to {limits.MAX_ARMS - 1} doses, none of them 'control'.")
    arms = {"control": roles.control, **roles.offers}
    for label, dose in arms.items():
        if np.size(dose) != len(roles.treatment) or np.asarray(dose).dtype.kind not in "iuf":
            raise ConfigError(f"The dose of {label!r} must be a number for each of {list(roles.treatment)}.")
    return {str(label): tuple(np.ravel(dose)) for label, dose in arms.items()}
