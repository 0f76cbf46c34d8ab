"""EconML's and CausalML's estimators on tuned LightGBM, behind DiscoModel's `fit` and `uplift`."""

from typing import Any, Self

import lightgbm
import numpy as np
import pandas as pd
from causalml.inference.meta import BaseRRegressor
from econml.dml import CausalForestDML
from econml.dr import DRLearner
from econml.metalearners import SLearner, TLearner, XLearner
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

PEERS = ("Causal forest", "S-learner", "T-learner", "X-learner", "DR-learner", "R-learner")


class TunedBoosting(RegressorMixin, BaseEstimator):
    """LightGBM, with tree size and count chosen on a fifth of the rows, then refitted on them all."""

    def fit(self, X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        y = np.ravel(y)
        order = np.random.default_rng(0).permutation(len(y))
        everything = lightgbm.Dataset(X, y, weight=sample_weight, params={"verbose": -1}).construct()
        validation, training = (everything.subset(sorted(part)) for part in np.split(order, [len(y) // 5]))
        trials = []
        for leaves in (4, 12, 36):
            settings = {"num_leaves": leaves, "learning_rate": 0.1, "verbose": -1}
            stop = lightgbm.early_stopping(20, verbose=False)
            trial = lightgbm.train(settings, training, 1000, valid_sets=[validation], callbacks=[stop])
            trials.append((trial.best_score["valid_0"]["l2"], trial.best_iteration, settings))
        _, trees, settings = min(trials, key=lambda trial: trial[0])
        self.booster_ = lightgbm.train(settings, everything, trees)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.booster_.predict(X)


class RLearner:
    """CausalML's, called as EconML's estimators are. Its other meta-learners are the same as EconML's."""

    def __init__(self, boosting: BaseEstimator, propensity: BaseEstimator, seed: int) -> None:
        self.learner, self.propensity = BaseRRegressor(boosting, random_state=seed), propensity
        self.learner.cv_n_jobs = 1  # LightGBM already uses every core

    def fit(self, outcome: np.ndarray, arm: np.ndarray, X: np.ndarray) -> None:
        chance = self.propensity.fit(X, arm).predict_proba(X)
        against_control = (chance / (chance + chance[:, :1])).clip(0.02, 0.98)
        by_offer = dict(enumerate(against_control.T[1:], start=1))
        self.learner.fit(X, treatment=arm, y=outcome, p=by_offer, verbose=False)

    def const_marginal_effect(self, X: np.ndarray) -> np.ndarray:
        return self.learner.predict(X)


class Peer:
    def __init__(self, name: str, *, seed: int = 0, randomised: bool = True) -> None:
        # In a randomised experiment the peers are told so, which spares them a noisy propensity model.
        fitted = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
        propensity = DummyClassifier() if randomised else fitted
        boosting = TunedBoosting()
        self.estimator = {
            "Causal forest": CausalForestDML(
                model_y=boosting, model_t=propensity, discrete_treatment=True, random_state=seed
            ),
            "S-learner": SLearner(overall_model=boosting),
            "T-learner": TLearner(models=boosting),
            "X-learner": XLearner(models=boosting, propensity_model=propensity),
            "DR-learner": DRLearner(
                model_propensity=propensity,
                model_regression=boosting,
                model_final=boosting,
                min_propensity=0.02,
                random_state=seed,
            ),
            "R-learner": RLearner(boosting, propensity, seed),
        }[name]

    def fit(
        self,
        frame: pd.DataFrame,
        *,
        features: list[str],
        treatment: str,
        control: Any,
        outcome: str,
        **_: Any,
    ) -> Self:
        self.features = features
        text = frame[features].select_dtypes(exclude="number")
        self.levels = {name: pd.CategoricalDtype(sorted(text[name].dropna().unique())) for name in text}
        self.gaps = frame[features].select_dtypes("number").min() - 1
        self.offers = sorted(set(frame[treatment].unique()) - {control})
        arm = pd.Index([control, *self.offers]).get_indexer(frame[treatment])
        self.estimator.fit(frame[outcome].to_numpy(float), arm, X=self._matrix(frame))
        return self

    def uplift(self, frame: pd.DataFrame) -> pd.DataFrame:
        effects = self.estimator.const_marginal_effect(self._matrix(frame))
        return pd.DataFrame(effects.reshape(len(frame), -1), index=frame.index, columns=self.offers)

    def _matrix(self, frame: pd.DataFrame) -> np.ndarray:
        """One-hot categories, and gaps set below the smallest value, where a tree can split them off."""
        columns = frame[self.features]
        if self.levels:
            columns = pd.get_dummies(columns.astype(self.levels), columns=list(self.levels))
        matrix = columns.to_numpy(np.float64)
        return columns.fillna(self.gaps).to_numpy(np.float64) if np.isnan(matrix).any() else matrix
