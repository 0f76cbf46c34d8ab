"""USER_HASH without Spark: its `xxhash64` of the id as text, which is XXH64 (Collet) with seed 42.

The hash decides a user's jackknife group, so with it a frame gets a night's own intervals.
"""

from functools import reduce

import numpy as np
import pandas as pd

from disco.data.labels import as_labels

SEED = 42
P1, P2, P3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
P4, P5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5


def user_hashes(ids: pd.Series) -> np.ndarray:
    labels = as_labels(ids)
    texts = pd.Series([label.encode() for label in labels.dictionary.to_pylist()], dtype=object)
    hashes = np.empty(len(texts), np.uint64)
    for _, alike in texts.groupby(texts.map(len)):
        hashes[alike.index] = _xxh64(np.frombuffer(b"".join(alike), np.uint8).reshape(len(alike), -1))
    return np.asarray(hashes.view(np.int64)[labels.indices.to_numpy()])


def _xxh64(data: np.ndarray) -> np.ndarray:
    """Of each row of bytes."""
    rows, length = data.shape
    stripes, longs, ints = (length // size * size for size in (32, 8, 4))

    def words(start: int, stop: int, size: int) -> np.ndarray:
        return np.ascontiguousarray(data[:, start:stop]).view(f"<u{size}").astype(np.uint64).T

    def seeded(offset: int) -> np.ndarray:
        return np.full(rows, (SEED + offset) % 2**64, np.uint64)

    state = seeded(P5)
    if stripes:
        offsets = enumerate((P1 + P2, P2, 0, -P1))
        lanes = [reduce(_round, words(0, stripes, 8)[lane::4], seeded(offset)) for lane, offset in offsets]
        state = np.sum([*map(_rotated, lanes, (1, 7, 12, 18))], axis=0)
        for lane_state in lanes:
            state = (state ^ _round(0, lane_state)) * P1 + P4
    state = state + length
    for word in words(stripes, longs, 8):
        state = _rotated(state ^ _round(0, word), 27) * P1 + P4
    for word in words(longs, ints, 4):
        state = _rotated(state ^ word * P1, 23) * P2 + P3
    for word in words(ints, length, 1):
        state = _rotated(state ^ word * P5, 11) * P1
    state = (state ^ state >> 33) * P2
    state = (state ^ state >> 29) * P3
    return np.asarray(state ^ state >> 32)


def _round(state: np.ndarray | int, word: np.ndarray) -> np.ndarray:
    return np.asarray(_rotated(state + word * P2, 31) * P1)


def _rotated(words: np.ndarray, bits: int) -> np.ndarray:
    return np.asarray(words << bits | words >> (64 - bits))
