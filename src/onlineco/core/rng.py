"""Random numbers as a pure function of (seed, phase, iteration, purpose, lane) and the draw's position.

Philox4x32-10 (Salmon et al., 2011) turns those coordinates into a lane's 128-bit starting point, and
xoshiro128+ (Blackman and Vigna, 2021) walks from it through the episode at a quarter of the cost per
word. No state outlives an episode, so engines, threads, logging and resuming cannot change a draw.

Words are unsigned 32-bit values. Arrays hold them in 64 bits, hence the masks.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from onlineco.ops import Lanes, multiply_high, single

MASK = 0xFFFFFFFF
MAX_SEED = 2**63 - 1


class Purpose(IntEnum):
    """Stored runs are reproducible only while these numbers stay as they are."""

    TRAINING = 0
    REWARD = 1
    FINAL_VALUE = 2
    COMPARATOR_STATES = 3
    SAMPLER_STATES = 4
    ERR_ITERATION = 5
    INSTANCE = 6
    CURRICULUM = 7
    SCORING = 8
    FOCUS = 9
    BRANCHES = 10
    SELECTION = 11
    SCOUTING = 12
    IMITATION = 13


class Key(NamedTuple):
    """Names a family of streams. `phase` is 0 for the final phase and counts warm-up stages from 1."""

    seed: int
    purpose: Purpose
    phase: int = 0


def philox(counter: tuple[Lanes, ...], key: tuple[int, int]) -> tuple[Lanes, ...]:
    c0, c1, c2, c3 = counter
    k0, k1 = key
    for _ in range(10):
        c0, c1, c2, c3 = (
            multiply_high(c2, 0xCD9E8D57) ^ c1 ^ k0,
            (c2 * 0xCD9E8D57) & MASK,
            multiply_high(c0, 0xD2511F53) ^ c3 ^ k1,
            (c0 * 0xD2511F53) & MASK,
        )
        k0, k1 = (k0 + 0x9E3779B9) & MASK, (k1 + 0xBB67AE85) & MASK
    return c0, c1, c2, c3


def starting_words(key: Key, iteration: Lanes, group: Lanes, lane: Lanes) -> tuple[Lanes, ...]:
    counter = (lane, group, iteration, key.phase << 8 | key.purpose)
    return philox(counter, (key.seed & MASK, key.seed >> 32))


def scrambled(word: Lanes) -> Lanes:
    """Each bit depends on all of the word's. The constants are MurmurHash3's."""
    word = word & MASK
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        word = (word ^ (word >> shift)) * factor & MASK
    return word ^ (word >> 16)


class Stream:
    """Each call gives every lane its next uniform number in [0, 1), a multiple of 2⁻²⁴."""

    def __init__(self, words: tuple[Lanes, ...]) -> None:
        self.words = words

    def next_word(self) -> Lanes:
        s0, s1, s2, s3 = self.words
        a, b = s2 ^ s0, s3 ^ s1
        self.words = s0 ^ b, s1 ^ a, a ^ ((s1 << 9) & MASK), ((b << 11) & MASK) | (b >> 21)
        return (s0 + s3) & MASK

    def branched(self, number: Lanes) -> "Stream":
        """Another stream for each number. This one stays where it is."""
        return Stream(tuple(scrambled(word + (number + 1) * 0x9E3779B9) for word in self.words))

    def __call__(self) -> Lanes:
        return single(self.next_word() >> 8) * 2.0**-24  # the low bits of xoshiro128+ are its weak ones


def numpy_stream(key: Key, lanes: int, iteration: int = 0) -> Stream:
    return Stream(starting_words(key, iteration, 0, np.arange(lanes, dtype=np.int64)))
