"""Tables in, arrays out, in chunks that stay in the processor's cache."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from disco.data.history import Visits, whole_users
from disco.data.labels import Table, require_columns
from disco.model.inference.evidence import Evidence, History, Log, Rows, from_frame
from disco.model.inference.filtering import Sequences, no_past
from disco.model.inference.personal import PersonalPosterior
from disco.model.inference.posterior import Posterior
from disco.model.nn.history import Past
from disco.model.nn.predictor import Predictor
from disco.model.threads import in_threads

Question = Callable[[Posterior, Rows], Tensor]
Answered = tuple[np.ndarray, np.ndarray]  # some rows, and their answers

CHUNK_ROWS = {"cpu": 1 << 15, "cuda": 1 << 20}
ENSEMBLE_WIDTH = 4  # roughly, over the distilled network's; its chunks are that much shorter


def outcomes(predictor: Predictor, table: Table) -> np.ndarray:
    """Layer 2: (rows, arms)."""
    return from_features(predictor, table, predictor.outcomes)


def with_interval(
    predictor: Predictor, table: Table, level: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`outcomes`, and from the same pass the low and high ends of each uplift: (rows, offers)."""

    def work(values: Tensor) -> Tensor:
        means = predictor.outcomes(values)
        return torch.cat([means, predictor.uplift_errors(values, means)])

    means, errors = np.split(from_features(predictor, table, work), [len(predictor.shares)], axis=1)
    middle, margin = uplifts(predictor, means), float(ndtri((1 + level) / 2)) * errors
    lowest, highest = predictor.family.bounds
    low, high = (end.clip(lowest - highest, highest - lowest) for end in (middle - margin, middle + margin))
    return means, low, high


def side_lines(predictor: Predictor, table: Table) -> dict[str, np.ndarray]:
    """Each side outcome's intercept and slope on the expected outcome: (rows, arms, 2). NaN is unknown."""
    spec = predictor.spec
    if not spec.sides:
        return {}
    lines = from_features(predictor, table, lambda x: torch.stack([side(x) for side in predictor.sides]))
    for place, side in enumerate(spec.sides):
        lines[:, ~np.isin(spec.profile.treatment.arms, side.arms), :, place] = np.nan
    return {name: lines[..., place] for place, name in enumerate(spec.profile.sides)}


def from_features(predictor: Predictor, table: Table, work: Callable[[Tensor], Tensor]) -> np.ndarray:
    require_columns(table, [name for name, _ in predictor.encoder.slots])
    values, device = predictor.encoder(table), predictor.device
    width = ENSEMBLE_WIDTH if predictor.distilled is None or predictor.wide else 1
    chunks = _slices(len(table), device, width)
    return np.concatenate(_each(lambda rows: work(values[:, rows].to(device)), chunks, device), axis=-1).T


def uplifts(predictor: Predictor, outcomes: np.ndarray) -> np.ndarray:
    """(rows, offers)."""
    if (effects := predictor.constant_effects()) is not None:
        # Subtraction would leave differences of rounding, which a ranking would take for segments.
        return np.repeat((effects[1:] - effects[0]).cpu().numpy()[None], len(outcomes), axis=0)
    added: np.ndarray = outcomes[:, 1:] - outcomes[:, :1]
    return added


def personal(
    predictor: Predictor, table: Table, history: History | None, layer_2: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Outcomes and uplifts from the features and the past. Rows that it does not move keep `layer_2`."""
    if history is None:
        return layer_2, uplifts(predictor, layer_2)
    means, gains = layer_2.copy(), uplifts(predictor, layer_2)
    evidence = from_frame(predictor, table, features_only=True)
    for rows, answer in _with_pasts(predictor, evidence, history, lambda each, _: each.expectation()):
        means[rows], gains[rows] = answer.T, (answer[1:] - answer[0]).T
    return means, gains


def ask(
    predictor: Predictor, evidence: Evidence, question: Question, history: History | None = None
) -> np.ndarray:
    """Puts a question to each chunk's posterior. Rows are on the answer's last axis."""
    device, answered = predictor.device, _with_pasts(predictor, evidence, history, question)

    def answer(rows: Rows) -> Tensor:
        return question(Posterior(predictor, evidence.part(rows, device)), rows)

    if not answered:
        return np.concatenate(_each(answer, _slices(len(evidence.outcome), device), device), axis=-1)
    rest = _remaining(evidence, answered, device)
    rows, answers = zip(*answered, *zip(rest, _each(answer, rest, device), strict=True), strict=True)
    return np.concatenate(answers, axis=-1)[..., np.argsort(np.concatenate(rows))]


def from_past(predictor: Predictor, log: Log, asked: Log, question: Question) -> np.ndarray:
    """Asks about logged exposures, each with its own outcome hidden."""
    hidden = asked.evidence._replace(outcome=torch.full_like(asked.evidence.outcome, torch.nan))
    return ask(predictor, hidden, question, History(log, asked.visits))


def own_outcomes(predictor: Predictor, log: Log, asked: Log) -> np.ndarray:
    """What each exposure's past leads one to expect of it, under the treatment that it had."""
    return from_past(predictor, log, asked, lambda each, _: each.rerun(each.evidence.treated))


def _with_pasts(
    predictor: Predictor, evidence: Evidence, history: History | None, question: Question
) -> list[Answered]:
    """The rows whose answers depend on the history, in chunks, each with its answers."""
    net, device = predictor.history, predictor.device
    if net is None or history is None:
        return []

    @torch.inference_mode()
    def answer(rows: np.ndarray, past: Callable[[Visits], Past]) -> Answered:
        own = evidence.part(rows, device)
        posterior = PersonalPosterior(predictor, own, net, past(history.asked.take(rows)))
        return rows, question(posterior, rows).cpu().numpy()

    @torch.inference_mode()
    def answer_users(part: tuple[np.ndarray, np.ndarray]) -> list[Answered]:
        logged, asked = part
        sequences = Sequences(predictor, net, history.log.part(logged, device))
        asked = asked[sequences.look_back(history.asked.take(asked)).known.cpu().numpy()]
        past = sequences.pasts()
        return [answer(asked[chunk], past) for chunk in _slices(len(asked), device)]

    parts = list(whole_users(history.log.visits, history.asked, CHUNK_ROWS[device.type]))
    on_cpu = device.type == "cpu"
    answered = [each for part in in_threads(answer_users, parts, worthwhile=on_cpu) for each in part]
    if net.shifts_everyone:
        chunks, nothing = _remaining(evidence, answered, device), partial(no_past, predictor, net)
        answered += in_threads(partial(answer, past=nothing), chunks, worthwhile=on_cpu)
    return answered


def _remaining(evidence: Evidence, answered: list[Answered], device: torch.device) -> list[np.ndarray]:
    left = np.ones(len(evidence.outcome), bool)
    for rows, _ in answered:
        left[rows] = False
    rest = np.flatnonzero(left)
    return [rest[chunk] for chunk in _slices(len(rest), device)]


def _slices(rows: int, device: torch.device, width: int = ENSEMBLE_WIDTH) -> list[slice]:
    count = max(math.ceil(rows * width / CHUNK_ROWS[device.type]), 1)
    return [slice(rows * part // count, rows * (part + 1) // count) for part in range(count)]


def _each[Chunk](
    work: Callable[[Chunk], Tensor], chunks: Sequence[Chunk], device: torch.device
) -> list[np.ndarray]:
    @torch.inference_mode()
    def answer(chunk: Chunk) -> np.ndarray:
        return work(chunk).cpu().numpy()

    return in_threads(answer, chunks, worthwhile=device.type == "cpu")
