"""The simulator's random numbers."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from highline.jit.decorators import kernel
from highline.numerics import normals
from highline.numerics.normals import BATCH, DISCARDED, LANES, WORDS, make_stream

COUNT = 2**22
LIMIT = 4.5  # standard errors
LEAST_P = 2 * stats.norm.sf(LIMIT)


@kernel
def fill(stream, out, at_once):
    for start in range(0, len(out), at_once):
        first = normals.take(stream, at_once)
        for i in range(min(at_once, len(out) - start)):
            out[start + i] = stream.normals[first + i]


@kernel
def words_of(lanes, out):
    for row in out:
        normals.next_words(lanes, row)


@kernel
def transform(halves, out):
    normals.box_muller(halves, out)


@kernel
def fill_chi_squares(laws, stream, spare, out):
    normals.chi_squares(laws, stream.normals[normals.take(stream, 3 * len(out)) :], spare, out)


def draw(count, at_once):
    out = np.empty(count)
    fill(make_stream(np.random.SeedSequence(0), at_once), out, at_once)
    return out


@pytest.fixture(scope="module")
def z():
    return draw(COUNT, BATCH)


def test_the_lanes_are_seeded_as_numpy_would():
    seed = np.random.SeedSequence(2**70, spawn_key=(3, 1))
    expected = seed.generate_state(3 * LANES, np.uint64)
    assert_array_equal(make_stream(seed, 1).lanes[:3].T.ravel(), expected)


def test_bits_match_numpy():
    lanes, words = (
        make_stream(np.random.SeedSequence(7), 1).lanes,
        np.empty((100, LANES), np.uint64),
    )
    start = lanes.copy()
    words_of(lanes, words.reshape(-1, normals.AT_ONCE * LANES))
    assert_array_equal(words[DISCARDED:, 0], np.random.SFC64(7).random_raw(100 - DISCARDED))
    for lane in range(LANES):
        reference = np.random.SFC64()
        reference.state |= {"state": {"state": start[:, lane].copy()}}
        assert_array_equal(words[:, lane], reference.random_raw(100))


def test_box_muller_matches_the_library_functions():
    halves = np.random.default_rng(0).integers(-(2**31), 2**31, BATCH, np.int32)
    halves[:6] = 0, 1, -(2**31), 1000, 2**31 - 1, -1
    out = np.empty(BATCH, np.float32)
    transform(halves, out)
    uniform = (np.float32(halves[:WORDS] & 0x7FFFFFFF) + np.float32(0.5)).astype(float) / 2**31
    radius, angle = np.sqrt(-2 * np.log(uniform)), np.pi * halves[WORDS:] / 2**32
    expected = np.r_[radius * np.sin(angle), -np.copysign(radius, halves[:WORDS]) * np.cos(angle)]
    assert_allclose(out, expected, atol=1.5e-6)


def test_the_sequence_does_not_depend_on_how_it_is_taken(z):
    for at_once in 7, 5000:
        assert_array_equal(draw(20_000, at_once), z[:20_000])


@pytest.mark.parametrize("power", range(1, 7))
def test_moments(z, power):
    mean = stats.norm.moment(power)
    error = math.sqrt((stats.norm.moment(2 * power) - mean**2) / COUNT)
    assert abs(np.mean(z**power) - mean) < LIMIT * error


@pytest.mark.parametrize("level", [-4.0, -3.0, 2.0, 3.0, 4.0, 4.5])
def test_tails(z, level):
    beyond = int(np.sum(z / level > 1))
    assert stats.binomtest(beyond, COUNT, stats.norm.sf(abs(level))).pvalue > LEAST_P


def test_kolmogorov_smirnov(z):
    assert stats.kstest(z[: 2**20], "norm").pvalue > LEAST_P


@pytest.mark.parametrize("power", [1, 2])
def test_no_two_places_in_a_batch_are_correlated(z, power):
    batches = z.reshape(-1, BATCH) ** power
    scores = np.corrcoef(batches.T)[np.triu_indices(BATCH, 1)] * math.sqrt(len(batches))
    assert abs(scores.mean()) < LIMIT / math.sqrt(len(scores))
    assert abs(scores.var() - 1) < LIMIT * math.sqrt(2.1 / len(scores))
    # Squares are skewed, and so is their correlation: Cornish and Fisher give the quantile.
    quantile, skew = stats.norm.isf(1e-3 / len(scores)), 8 * (power - 1) / math.sqrt(len(batches))
    assert np.abs(scores).max() < quantile + skew * (quantile**2 - 1) / 6


@pytest.mark.parametrize("degrees", [2.0, 3.0, 50.0, 1e7])
def test_chi_squares(degrees):
    out, seeds = np.empty(200_000), np.random.SeedSequence(1).spawn(2)
    streams = make_stream(seeds[0], 3 * len(out)), make_stream(seeds[1], 3)
    fill_chi_squares(normals.chi_square_laws(np.full(len(out), degrees)), *streams, out)
    assert stats.kstest(out, "chi2", (degrees,)).pvalue > LEAST_P
    assert abs(out.mean() - degrees) < LIMIT * math.sqrt(2 * degrees / len(out))
