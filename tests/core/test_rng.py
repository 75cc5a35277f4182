import numpy as np
import pytest
import torch
from scipy import stats

from onlineco.core.rng import Key, Purpose, Stream, numpy_stream, philox, starting_words

# Random123's known answers for Philox4x32-10: counter, key, result.
PHILOX = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


@pytest.mark.parametrize("wrap", [int, np.atleast_1d, torch.tensor])
@pytest.mark.parametrize(("counter", "key", "expected"), PHILOX)
def test_philox_gives_its_known_answers(wrap, counter, key, expected):
    assert [np.ravel(word)[0] for word in philox(tuple(map(wrap, counter)), key)] == list(expected)


def test_xoshiro_gives_its_known_answers():
    stream = Stream((1, 2, 3, 4))
    assert [stream.next_word() for _ in range(7)] == [
        5,
        12295,
        25178119,
        27286542,
        39879690,
        1140358681,
        3276312097,
    ]


def test_every_coordinate_changes_the_stream():
    key = Key(0, Purpose.TRAINING)
    keys = [key._replace(seed=1), key._replace(seed=2**32), key._replace(phase=1), Key(0, Purpose.REWARD)]
    starts = [starting_words(each, 0, 0, 0) for each in [key, *keys]]
    starts += [starting_words(key, *place) for place in np.eye(3, dtype=int).tolist()]
    assert len(set(starts)) == 8


def test_draws_are_uniform_and_uncorrelated_along_steps_and_lanes():
    draw = numpy_stream(Key(0, Purpose.TRAINING), 2000)
    u = np.array([draw() for _ in range(100)])
    assert stats.kstest(u.ravel(), "uniform").pvalue > 0.001
    for a, b in ((u[1:], u[:-1]), (u[:, 1:], u[:, :-1])):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 4 / np.sqrt(a.size)
