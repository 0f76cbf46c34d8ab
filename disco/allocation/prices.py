"""Finds the price of each limit: the dual solution of the allocation's linear programme.

Only users near the edge between two arms bear on it. So each round solves the programme for an importance
sample of those, which moves the prices, and the next sample lies closer about the new edge.
"""

import numpy as np
from scipy import optimize, sparse

from disco.allocation.limits import Limits
from disco.allocation.options import Options, sample_sizes

USERS, GROUP_USERS = 1_000, 12  # in one programme: in all, and the fewest of a group
NEXT_BEST = 2
ROUNDS, GROWTH = 12, 4
TRUST = 1e6  # times a small loss: a dearer move counts as this dear, which keeps the programme well scaled
DEEPEST_CUT = 0.98  # of a limit's usage in one round, since a sample may hold less than is really there


def find_prices(users: Options, limits: Limits, room: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """`room` is what these users may use of each limit. The search starts from `prices`."""
    counts = np.bincount(users.group, users.weight, limits.groups)
    sizes, arms = sample_sizes(counts, USERS, GROUP_USERS), users.best(prices)
    largest, last_moved = GROWTH * sizes, np.inf
    for _ in range(ROUNDS):
        left = room - users.used(arms, limits)
        if not ((left < 0) | (prices > 0)).any():
            break
        distance = users.distance(prices)
        sample = users.near_edge(distance, users.reach(distance, sizes, most=1))
        found = _solve(sample, limits, left, prices)
        moved = int(np.count_nonzero(users.best(found) != arms))
        # Each price leaves one user exactly on the edge, who may fall either way.
        if moved <= np.count_nonzero(found):
            return found
        if moved > last_moved / 2 and (sample.weight > 1).any():  # the sample is too coarse, and overshoots
            found, sizes = (found + prices) / 2, np.minimum(2 * sizes, largest)
        prices, arms, last_moved = found, users.best(found), moved
    return prices


def _solve(users: Options, limits: Limits, left: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """Moves users to other arms at the least loss of surplus, where room left unused loses its price."""
    surplus, everyone = users.surplus(prices), np.arange(len(users))
    arms = surplus.argmax(axis=1)
    # Only to the next best arms, or to the control, which makes room under any limit.
    near = (-surplus).argsort(axis=1).argsort(axis=1) <= NEXT_BEST
    near[:, 0], near[everyone, arms] = True, False
    user, arm = np.nonzero(near & np.isfinite(surplus))
    if not len(user):
        return prices
    now, places = users.expected[everyone, arms], limits.places(users.group)
    change, loss = users.expected[user, arm] - now[user], surplus[user, arms[user]] - surplus[user, arm]
    moves = np.arange(len(user))
    changes = sparse.csr_array(
        (change.ravel(), (places[user].ravel(), moves.repeat(places.shape[1]))), (len(prices), len(user))
    )
    in_use = limits.add_up(now * users.weight[:, None], users.group)
    left = np.maximum(left, np.minimum(limits.amounts, 0) - np.minimum(in_use, DEEPEST_CUT * in_use))

    units = abs(changes).max(axis=1).toarray()
    live = np.flatnonzero((units > 0) & np.isfinite(left))
    small = np.quantile(loss[loss > 0], 0.05) if loss.any() else 1.0
    unused = np.minimum(prices[live] * units[live] / small, TRUST)
    slack = sparse.eye_array(len(live))
    found = optimize.linprog(
        # The last variables overrun a limit, at a cost, so that there is always a solution.
        np.concatenate([np.minimum(loss / small, TRUST), unused, np.full(len(live), 10 * TRUST)]),
        A_ub=sparse.csr_array((np.ones(len(user)), (user, moves)), (len(users), len(user) + 2 * len(live))),
        b_ub=users.weight,
        A_eq=sparse.hstack([changes[live] / units[live, None], slack, -slack]),
        b_eq=left[live] / units[live],
        method="highs-ipm" if len(users) > 5 * USERS else "highs-ds",  # the simplex is slow with many groups
        options={"presolve": False},
    )
    if not found.success or found.x is None:
        return prices
    prices = np.where((units > 0) | (left < 0), prices, 0)
    prices[live] -= found.eqlin.marginals * small / units[live]
    # A limit with room to spare has no price, whatever rounding leaves of it.
    spare = found.x[len(user) : len(user) + len(live)] > 1e-6
    prices[live[spare & (unused < TRUST)]] = 0
    return prices.clip(min=0)
