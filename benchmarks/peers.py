"""Other libraries' uplift estimators, behind DiscoModel's `fit` and `uplift`."""

from functools import partial
from typing import Any, Self

import lightgbm
import numpy as np
import pandas as pd
from causalml.inference.meta import BaseRRegressor
from econml.dml import CausalForestDML
from econml.dr import DRLearner
from econml.metalearners import SLearner, TLearner, XLearner
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from stochtree import BCFModel

PEERS = ("Causal forest", "S-learner", "T-learner", "X-learner", "DR-learner", "R-learner")
FURTHER_PEERS = ("Ridge R-learner", "BCF")
MAX_ONE_HOT = 50  # a label with more levels is one column of codes, or the matrix would not fit in memory


class TunedBoosting(RegressorMixin, BaseEstimator):
    """LightGBM, with tree size and count chosen on a fifth of the rows, then refitted on them all."""

    def __init__(self, coded: int = 0) -> None:
        self.coded = coded  # how many of the first columns are codes of labels

    def fit(self, X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        y = np.ravel(y)
        order = np.random.default_rng(0).permutation(len(y))
        everything = lightgbm.Dataset(
            X, y, weight=sample_weight, categorical_feature=list(range(self.coded)), params={"verbose": -1}
        ).construct()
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


def against_control(propensity: BaseEstimator, X: np.ndarray, arm: np.ndarray) -> dict[int, np.ndarray]:
    """Each offer's chance, given that the row had that offer or the control."""
    chance = propensity.fit(X, arm).predict_proba(X)
    return dict(enumerate((chance / (chance + chance[:, :1])).clip(0.02, 0.98).T[1:], start=1))


class RLearner:
    """CausalML's, called as EconML's estimators are. Its other meta-learners are the same as EconML's."""

    def __init__(self, boosting: BaseEstimator, propensity: BaseEstimator, seed: int) -> None:
        self.learner, self.propensity = BaseRRegressor(boosting, random_state=seed), propensity
        self.learner.cv_n_jobs = 1  # LightGBM already uses every core

    def fit(self, outcome: np.ndarray, arm: np.ndarray, X: np.ndarray) -> None:
        by_offer = against_control(self.propensity, X, arm)
        self.learner.fit(X, treatment=arm, y=outcome, p=by_offer, verbose=False)

    def const_marginal_effect(self, X: np.ndarray) -> np.ndarray:
        return self.learner.predict(X)


class RidgeRLearner:
    """The R-loss with a linear effect for each offer. A fifth of the rows choose the penalty."""

    def __init__(self, boosting: TunedBoosting, propensity: BaseEstimator, seed: int) -> None:
        self.boosting, self.propensity, self.seed = boosting, propensity, seed
        labels = ("labels", OneHotEncoder(handle_unknown="ignore"), list(range(boosting.coded)))
        self.encoder = ColumnTransformer([labels], remainder=StandardScaler(), sparse_threshold=1)

    def fit(self, outcome: np.ndarray, arm: np.ndarray, X: np.ndarray) -> None:
        folds = KFold(3, shuffle=True, random_state=self.seed)
        residual = outcome - cross_val_predict(self.boosting, X, outcome, cv=folds)
        inputs, self.effects = self.encoder.fit_transform(X), []
        for offer, chance in against_control(self.propensity, X, arm).items():
            rows = np.isin(arm, [0, offer])
            surprise = ((arm == offer) - chance)[rows]
            self.effects.append(self._ridge(inputs[rows], residual[rows] / surprise, surprise**2))

    def const_marginal_effect(self, X: np.ndarray) -> np.ndarray:
        inputs = self.encoder.transform(X)
        return np.column_stack([effect.predict(inputs) for effect in self.effects])

    def _ridge(self, inputs: Any, target: np.ndarray, weight: np.ndarray) -> Ridge:
        held = np.random.default_rng(self.seed).random(len(target)) < 0.2

        def loss(penalty: float) -> float:
            trial = Ridge(penalty).fit(inputs[~held], target[~held], weight[~held])
            return weight[held] @ (trial.predict(inputs[held]) - target[held]) ** 2

        return Ridge(min(np.logspace(-0.5, 6, 14), key=loss)).fit(inputs, target, weight)


class BayesianCausalForest:
    """stochtree's BCF with its default priors and draws, for each offer against the control."""

    def __init__(self, propensity: BaseEstimator, seed: int) -> None:
        self.propensity, self.seed = propensity, seed

    def fit(self, outcome: np.ndarray, arm: np.ndarray, X: np.ndarray) -> None:
        self.forests = []
        for offer, chance in against_control(self.propensity, X, arm).items():
            rows, forest = np.isin(arm, [0, offer]), BCFModel()
            treated = (arm[rows] == offer).astype(float)
            settings = {"random_seed": self.seed, "num_threads": -1}
            forest.sample(X[rows], treated, outcome[rows], chance[rows], general_params=settings)
            self.forests.append(forest)

    def const_marginal_effect(self, X: np.ndarray) -> np.ndarray:
        unused = np.zeros(len(X))  # the effect's forest reads neither the arm nor the propensity
        effects = [forest.predict(X, unused, unused, type="mean", terms="tau") for forest in self.forests]
        return np.column_stack(effects)

    def const_marginal_effect_interval(self, X: np.ndarray, alpha: float) -> np.ndarray:
        unused = np.zeros(len(X))
        draws = [forest.predict(X, unused, unused, type="posterior", terms="tau") for forest in self.forests]
        return np.quantile(np.stack(draws, axis=1), [alpha / 2, 1 - alpha / 2], axis=-1)


def estimator(name: str, seed: int, randomised: bool, coded: int) -> Any:
    # In a randomised experiment the peers are told so, which spares them a noisy propensity model.
    fitted = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
    propensity = DummyClassifier() if randomised else fitted
    boosting = TunedBoosting(coded)
    return {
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
        "Ridge R-learner": RidgeRLearner(boosting, propensity, seed),
        "BCF": BayesianCausalForest(propensity, seed),
    }[name]


class Peer:
    def __init__(self, name: str, *, seed: int = 0, randomised: bool = True) -> None:
        self.build = partial(estimator, name, seed, randomised)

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
        self.coded = {
            name: text[name].value_counts().index for name in text.columns[text.nunique() > MAX_ONE_HOT]
        }
        text = text.drop(columns=list(self.coded))
        self.levels = {name: pd.CategoricalDtype(sorted(text[name].dropna().unique())) for name in text}
        self.estimator = self.build(len(self.coded))
        self.gaps = frame[features].select_dtypes("number").min() - 1
        self.offers = sorted(set(frame[treatment].unique()) - {control})
        arm = pd.Index([control, *self.offers]).get_indexer(frame[treatment])
        self.estimator.fit(frame[outcome].to_numpy(float), arm, X=self.matrix(frame))
        return self

    def uplift(self, frame: pd.DataFrame) -> pd.DataFrame:
        return self._by_offer(self.estimator.const_marginal_effect(self.matrix(frame)), frame)

    def uplift_interval(self, frame: pd.DataFrame, level: float) -> list[pd.DataFrame]:
        """Only the two forests give one."""
        ends = self.estimator.const_marginal_effect_interval(self.matrix(frame), alpha=1 - level)
        return [self._by_offer(end, frame) for end in ends]

    def _by_offer(self, effects: np.ndarray, frame: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(effects.reshape(len(frame), -1), index=frame.index, columns=self.offers)

    def matrix(self, frame: pd.DataFrame) -> np.ndarray:
        """Codes first, then numbers and one-hot labels. Gaps go below the smallest value, to be split off."""
        columns = frame[self.features]
        if self.coded:
            codes = {name: 1 + levels.get_indexer(frame[name]) for name, levels in self.coded.items()}
            columns = pd.DataFrame(codes, index=frame.index).join(columns.drop(columns=list(codes)))
        if self.levels:
            columns = pd.get_dummies(columns.astype(self.levels), columns=list(self.levels))
        matrix = columns.to_numpy(np.float64)
        return columns.fillna(self.gaps).to_numpy(np.float64) if np.isnan(matrix).any() else matrix
