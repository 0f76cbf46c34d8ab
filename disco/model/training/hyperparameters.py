"""The constants that shape a fit: `HYPER` for the networks, then `WIDE`, `HISTORY` and `SIDE`."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple


class Schedule(NamedTuple):
    """How one phase trains the outcome networks."""

    strength: float  # of the group lasso
    length: float  # as a share of the plan's steps
    learning_rate: float
    beta: float  # of the beta-NLL loss


class TableSize(NamedTuple):
    max_rows: float
    members: int
    folds: int
    min_steps: int  # in a phase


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
    trait_steps: int = 600
    rounds: int = 5  # in a phase; validation picks one

    # More members average out the noise of a small table, and that of fewer steps at a higher rate.
    # The smallest tables lose accuracy with fewer steps, and their steps are cheap.
    tiny: TableSize = TableSize(15_000, members=5, folds=5, min_steps=300)
    small: TableSize = TableSize(30_000, members=5, folds=5, min_steps=150)
    medium: TableSize = TableSize(80_000, members=3, folds=4, min_steps=200)
    large: TableSize = TableSize(math.inf, members=2, folds=8, min_steps=300)
    usual_steps: int = 300  # in a phase, for the rates above; with fewer, the rates rise
    max_shortening: float = 2  # of a phase, that the rates make up for
    min_batch: int = 128
    max_batch: int = 2048  # so that a large table still gets many steps
    card_batches: int = 4  # that a GPU takes in about the time of one
    min_joined_steps: int = 500  # in a phase; joining batches down to fewer costs accuracy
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

    momentum: float = 0.9
    squares_momentum: float = 0.99  # below Adam's usual 0.999, as a phase has only a few hundred steps
    averaged_steps: int = 50  # about, in the weights' moving average
    weight_decay: float = 0.9  # in units of a step's sampling noise
    lasso_halving_z: float = 5.0  # the penalty fades for a significant input, which leaves it unbiased
    min_step_noise: float = 0.2  # momentum leaves this much, so a weaker lasso could hold nothing at zero


class Wide(NamedTuple):
    max_rows: int = 1_000_000  # that its regressions read
    max_cells: int = 200_000_000  # rows times features or arms, which it holds a second time
    search_rows: int = 150_000  # for the score tests that propose terms, and for stacking
    rounds: int = 3  # of proposing terms and averaging over them
    further_rounds: int = 4
    still_growing: float = 1.2  # a chi-square over that of the round before
    propensity_rows: int = 40_000  # for its terms; an error in it reaches the effects only at second order
    propensity_pieces: int = 20
    propensity_rounds: tuple[int, ...] = (3, 2)  # in each sweep over the arms

    # The prior odds of each kind of group, which its members share.
    priors: Mapping[str, float] = MappingProxyType(
        {
            "single": 0.2,
            "dense": 0.2,
            "curve": 0.1,
            "step": 0.1,
            "product": 0.1,
            "scale": 0.1,
            "surface": 0.3,  # this and the next are tried only among features that are in use
            "corner": 0.3,
        }
    )
    label_prior: float = 0.25
    like_prior: float = 2.0  # of the groups, or a label, that a related function uses
    length_scales: tuple[float, ...] = (0.7, 2.0)  # of a curve, in the feature's deviations
    surface_length: float = 1.3
    proportion_spread: float = 0.5  # of the offers' shares in their common function

    coarse_pieces: int = 4  # ramps that find a bend, and that make up a surface
    curve_pieces: int = 14  # more would slow scoring, and the networks have finer ones
    max_pieces: int = 40  # places for a step; fewer in a small table
    bend_z: float = 2.8  # the score statistics at which a group is proposed
    product_z: float = 3.0
    # These bound the size of the Gram matrix and the time of the search.
    max_active: int = 5  # numbers that get curves, steps and surfaces at a time
    max_factors: int = 300  # the first trends and flags, whose pairs are searched
    max_products: int = 24
    max_surfaces: int = 4
    max_dense: int = 400  # principal components of the trends
    max_groups: int = 16
    max_sweeps: int = 5

    in_use: float = 0.75  # the posterior probability at which a group joins the likeliest set
    min_weight: float = 0.005  # a less probable group is left out of the average
    negligible: float = 0.02  # a chi-square; dropping less than this spares scoring a column
    refit_size: float = 30  # parts with a larger chi-square disturb each other, and are fitted twice
    own_rows_share: float = 0.8  # of the information on an offer's own part, to fit it on its rows alone
    controls_per_case: int = 6  # rows of other arms, when an arm's propensity is fitted
    jitter: float = 1e-5  # on the Gram matrix's diagonal, to cover float32's rounding
    min_noise: float = 1e-6  # of the expected variance, so that an outcome with no noise has finite evidence
    variance_floor: float = 0.5  # of the usual variance, added to each row's, so that none counts too much
    huber_limits: tuple[float, ...] = (0.8, 1.3, 2.5)  # in mean absolute residuals
    huber_gain: float = 1.1  # in precision, for clipping to be worth its risk

    min_effect_size: float = 0.2  # a chi-square; an average effect's own error is 1
    deep_odds: float = 0.02  # that the ensemble has found what the wide path has not
    # The ensemble's inputs were chosen on all rows, so its held-out evidence counts only beyond this.
    selection_log_odds: float = 2.0

    missed_size: float = 40  # the chi-square that differences in effect can have and still not be found
    extreme_deviations: float = 3  # of users' average outcomes, weighted by precision
    extreme_noise: float = 25  # their variance over the usual one, to give their intervals a floor

    varies_log_odds: float = math.log(10)  # to call the effect varying
    targeted_log_odds: float = math.log(200)  # to say that the features predict the arm
    # The prior odds that weighting by the design would change the answer, and that all offers are idle.
    logged_bias_odds: float = 0.1
    rule_bias_odds: float = 3.0
    all_idle_odds: float = 0.6


class Filtering(NamedTuple):
    sample_rows: int = 400_000  # for the pairs and the histories
    sample_cells: int = 40_000_000  # rows times features
    longest: int = 400  # of a user's latest exposures, so that one user cannot fill the sample
    max_rows: int = 120_000  # a few dozen weights need no more
    max_cells: int = 6_000_000  # rows times traits squared, which bounds the time of a step
    step_cells: int = 150_000  # the same, of the exposures that are filtered together
    max_own_traits: int = 10  # the commonest offers each get a trait of their own

    # Priors. Half-lives are in usual gaps between exposures.
    lasting_half_life: float = 40
    passing_half_life: float = 2
    rate_spread: float = 2  # of a half-life's logarithm
    own_rate_spread: float = 0.7  # of one lasting trait's about the others'
    loading_spread: float = 0.5
    offset_spread: float = 0.3
    sparsity: float = 3  # about the z-score at which a weight outside the usual few leaves zero
    weight_error: float = 2  # roughly, a weight's standard error from one row
    wear_error: float = 5
    all_real: float = 0.35  # the chance that the differences in uplift are as the likelihood says
    none_real: float = 0.4

    filter_steps: int = 100
    min_gain: float = 10  # in log-likelihood, to use histories at all
    targeting_z: float = 4.5  # to say that pasts predict the arm
    folds: int = 4  # one validates the bend
    bend_rounds: int = 4
    bend_steps: int = 15
    min_bend_gain: float = 3


class Sides(NamedTuple):
    max_rows: int = 300_000  # for the terms; labels and each arm's mean use all that the wide path reads
    pieces: int = 20  # places for a step
    min_explained: float = 0.1  # the share of its variance that the outcome must explain, to be leaned on
    exact: float = 0.005  # a mean error of this share is rounding to cents
    newton_steps: int = 10  # for the constants


HYPER, WIDE, HISTORY, SIDE = Hyperparameters(), Wide(), Filtering(), Sides()
