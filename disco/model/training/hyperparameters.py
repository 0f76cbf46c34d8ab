"""The constants that shape a fit. `HYPER` is the one instance."""

from typing import NamedTuple


class Schedule(NamedTuple):
    """How one phase trains the outcome networks."""

    strength: float  # of the group lasso
    length: float  # as a share of the plan's steps
    learning_rate: float
    beta: float  # of the beta-NLL loss


class Hyperparameters(NamedTuple):
    trends: Schedule = Schedule(1.0, 1.0, 0.02, 0.75)  # a high beta, so that noisy regions learn a mean too
    details: Schedule = Schedule(1.0, 1.0, 0.014, 0.25)
    relaxations: tuple[Schedule, ...] = (
        Schedule(0.7, 0.6, 0.008, 0.25),
        Schedule(0.45, 0.6, 0.008, 0.25),
        Schedule(0.25, 0.6, 0.008, 0.25),
    )
    means: tuple[Schedule, ...] = (Schedule(0.7, 1.0, 0.014, 0),) * 3
    # At the usual rate, the noise of many binary outcomes hides their small effects.
    large_binary_rate: float = 0.008
    # Held-out pairs hardly tell trait shares apart, so any round may be kept. The share must not swing.
    trait_rate: float = 0.003
    rounds: int = 5  # in a phase; validation picks one

    # Members and folds, for tables up to `small_rows`, up to `large_rows`, and beyond.
    # More members average out the noise of a small table.
    ensembles: tuple[tuple[int, int], ...] = ((5, 5), (3, 4), (2, 8))
    small_rows: int = 30_000
    large_rows: int = 80_000
    min_steps: int = 300  # in a phase, so that a small table converges too
    min_batch: int = 128
    max_batch: int = 2048  # so that a large table still gets many steps
    common_rate: float = 0.1  # rarer outcomes get larger batches, so that each holds some events
    max_rarity: int = 4  # bounds that, and with it the time of a fit
    coarse_pieces: int = 10  # ramps tried for every numeric feature; those in use are also tried with more
    # A weaker lasso must raise the held-out log-likelihood by both: one rules out chance, one tiny gains.
    min_gain: float = 2.0
    min_gain_per_row: float = 1.5e-4
    min_pairs: int = 200  # of exposures; fewer cannot tell trait from luck
    max_pairs: int = 200_000
    partial_evidence: float = 0.25  # the share of pairs repeated with x or t hidden, to answer without them

    # The z-scores at which an input escapes the group lasso.
    trend_z: float = 1.8
    detail_z: float = 3.0  # higher, because there are many more short ramps
    effect_z_factor: float = 1.15  # for the effect's tower, where a false input costs most
    min_wald: float = 3.0  # to keep an input; about twice the log-likelihood that dropping it would lose
    max_new_inputs: int = 48  # in a phase, which bounds the width of a step
    misfit_margin: float = 1.0  # above the largest z-score expected by chance, to refit the means
    varies_z: float = 1.645  # one-sided at 5%, to call the effect varying

    momentum: float = 0.9
    squares_momentum: float = 0.99  # below Adam's usual 0.999, as a phase has only a few hundred steps
    averaging: float = 0.98  # of the weights' moving average
    weight_decay: float = 0.9  # in units of a step's sampling noise
    lasso_halving_z: float = 5.0  # the penalty fades for a significant input, which leaves it unbiased
    min_step_noise: float = 0.2  # momentum leaves this much, so a weaker lasso could hold nothing at zero


HYPER = Hyperparameters()
