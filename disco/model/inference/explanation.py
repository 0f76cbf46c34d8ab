"""Each feature's Shapley value in an uplift, by sampling permutations (Strumbelj and Kononenko 2014).

A walk starts at a reference user and takes on the explained user's features one at a time. Each feature is
credited with the change in uplift that its step makes. Every order is also walked backwards (antithetic
sampling), which shares an interaction of two features exactly.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from disco.data.labels import Table
from disco.model.inference import scoring
from disco.model.inputs import slots_of
from disco.model.nn.predictor import Predictor

STEPS = 512  # for each user and direction; a model of many features gets fewer walks
MIN_WALKS, MAX_WALKS = 4, 32


def shapley_values(
    predictor: Predictor, users: Table, among: Table | None, arm: int
) -> dict[str, np.ndarray]:
    """For each feature that the uplift reads. They add up to the uplift less its mean `among` those users."""
    spec, slots = predictor.spec, predictor.encoder.slots
    read = [*slots_of(spec.inputs), *(spec.wide.slots if spec.wide else ())]
    features = list(dict.fromkeys(name for name, _ in read))
    if not (features and len(users)) or predictor.constant_effects() is not None:
        return {}
    places = [[place for place, (name, _) in enumerate(slots) if name == feature] for feature in features]
    walks = min(max(STEPS // len(features), MIN_WALKS), MAX_WALKS)
    references = _references(predictor, users if among is None else among, arm, walks)
    credit = partial(_credits, predictor, arm, places, references)
    own = scoring.from_features(predictor, users, credit).astype(np.float64)
    usual = own if among is None else scoring.from_features(predictor, among, credit).astype(np.float64)
    # Exact values average zero among those users, so centring removes most of the references' sampling error.
    return dict(zip(features, (own - usual.mean(axis=0)).T, strict=True))


def _references(predictor: Predictor, among: Table, arm: int, count: int) -> Tensor:
    """The encoded values (slots, count) of users at evenly spaced quantiles of the uplift."""
    outcomes = scoring.outcomes(predictor, among)
    uplift = outcomes[:, arm] - outcomes[:, 0]
    ranked = np.argsort(uplift, kind="stable")
    chosen = ranked[((np.arange(count) + 0.5) / count * len(ranked)).astype(int)]
    return predictor.encoder(among.take(chosen)).to(predictor.device)


def _credits(
    predictor: Predictor, arm: int, places: list[list[int]], references: Tensor, values: Tensor
) -> Tensor:
    """The mean over all walks: (features, rows). `places` holds each feature's slots."""

    def uplift(values: Tensor) -> Tensor:
        outcomes = predictor.outcomes(values)
        return outcomes[arm] - outcomes[0]

    credits, own = values.new_zeros(len(places), values.shape[1]), uplift(values)
    random = np.random.default_rng(0)
    for reference, start in zip(references.T, uplift(references), strict=True):
        order = random.permutation(len(places)).tolist()
        for *path, last in (order, order[::-1]):
            mixed, before = reference[:, None].repeat(1, values.shape[1]), start
            for feature in path:
                mixed[places[feature]] = values[places[feature]]
                after = uplift(mixed)
                credits[feature] += after - before
                before = after
            credits[last] += own - before
    return torch.div(credits, 2 * references.shape[1])
