"""Turns fitted functions into a wide path's spec and weights."""

from collections.abc import Sequence

import torch
from torch import Tensor

from disco.model.nn.predictor import Predictor
from disco.model.nn.wide import WidePath
from disco.model.spec import WideSpec
from disco.model.training.calibration.comparison import Part
from disco.model.training.regression.fitting import Fit


def with_wide(predictor: Predictor, parts: Sequence[Part]) -> Predictor:
    pieces = []
    for loadings, scaled, fit in parts:
        halves = [loadings, torch.zeros_like(loadings)]
        pieces.append((torch.cat(halves), Fit(constant=fit.constant)))
        pieces.append(
            (torch.cat(halves[::-1] if scaled else halves), Fit(terms=fit.terms, levels=fit.levels))
        )
    return _with_path(predictor, "wide", pieces)


def with_logits(predictor: Predictor, name: str, fits: Sequence[Fit]) -> Predictor:
    return _with_path(predictor, name, list(zip(torch.eye(len(fits)), fits, strict=True)))


def _with_path(predictor: Predictor, name: str, pieces: Sequence[tuple[Tensor, Fit]]) -> Predictor:
    spec, path = wide_path(predictor, pieces)
    return predictor.changed(path.state_dict(prefix=f"{name}."), **{name: spec})


def wide_path(predictor: Predictor, pieces: Sequence[tuple[Tensor, Fit]]) -> tuple[WideSpec, WidePath]:
    """It gives the sum of each fit times its loadings on the outputs."""
    spec = WideSpec(
        terms=tuple(dict.fromkeys(term for _, fit in pieces for term in fit.terms)),
        labels={label: len(table) for _, fit in pieces for label, table in fit.levels.items()},
    )
    path = WidePath(spec, predictor.encoder.slots, len(pieces[0][0]))
    tables = dict(zip(spec.labels, path.levels.split(list(spec.labels.values()) or 1), strict=False))
    for loadings, fit in pieces:
        weights = [fit.terms.get(term, 0) + fit.constant * (not term) for term in path.terms.places]
        path.weight.addr_(loadings.cpu(), torch.tensor(weights, dtype=torch.float32))
        for label, table in fit.levels.items():
            tables[label].addr_(table, loadings.cpu())
    return spec, path
