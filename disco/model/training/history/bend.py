"""Fits the network that bends the traits' posterior mean. The filter stays as it is."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from disco.model.nn.history import Traits, project
from disco.model.outcomes.family import LatentScore, Normal
from disco.model.training.history.lbfgs import assign, descend, squares
from disco.model.training.history.likelihood import FilterFit
from disco.model.training.hyperparameters import HISTORY


def fit_bend(fit: FilterFit) -> None:
    """Held-out users choose when to stop, and may choose not to start."""
    net, sequences = fit.net, fit.everyone.sequences
    with torch.no_grad():
        traits, loadings, score = fit.everyone.predictions()
        by_row = (
            *traits,
            *score,
            loadings,
            project(traits, loadings, net.luck(loadings, score)).deviation,
            fit.everyone.weight,
        )

    def loss(users: Tensor) -> Callable[[], Tensor]:
        mean, explained, edge, side, loads, deviation, weight = (
            part[..., users & sequences.own_past.known] for part in by_row
        )

        def of_users() -> Tensor:
            bent = net.bent(Traits(mean, explained)).mean
            return (LatentScore(edge, side).loss(Normal((loads * bent).sum(1), deviation)) * weight).sum()

        return of_users

    held_out = torch.from_numpy(sequences.visits.user[sequences.order] % HISTORY.folds == 0)
    training, validation, weights = (
        loss(~held_out),
        loss(held_out),
        list(net.bend.parameters()),
    )
    best, least = nn.utils.parameters_to_vector(weights), validation().item() - HISTORY.min_bend_gain
    for _ in range(HISTORY.bend_rounds):
        errors = dict.fromkeys(weights, 4 * fit.rows**-0.5)
        descend([training, lambda: squares(weights) / 2], errors, HISTORY.bend_steps)
        if not (found := validation().item()) < least:
            break
        best, least = nn.utils.parameters_to_vector(weights), found
    assign(weights, best)
