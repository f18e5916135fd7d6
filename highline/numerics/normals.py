"""Standard normals, drawn by SIMD instructions.

Independent SFC64 generators (Doty-Humphrey's, as in NumPy) run side by side in array lanes. Each
64 bits become two float32 normals, by the Box–Muller transform with polynomial logarithm, sine and
cosine. docs/limits.md gives their accuracy and their range.
"""

import math
from typing import NamedTuple

import numpy as np

from highline.base.arrays import Array, Floats, Integers
from highline.jit.decorators import inlined, kernel, outlined, vectorised
from highline.numerics.memory import isolated

LANES = 64
ROUNDS = 8  # for each batch, which then stays in the first-level cache
AT_ONCE = 4  # rounds, during which a lane stays in registers
WORDS = LANES * ROUNDS
BATCH = 2 * WORDS
DISCARDED = 12  # Each lane throws its first words away, as in NumPy.

_f32, _i32, _u64 = np.float32, np.int32, np.uint64
# Taylor coefficients, highest first: of −4·atanh(s)/s in s², and of sin(x)/x and cos(x) in x².
_LOG = tuple(_f32(-4 / k) for k in (9, 7, 5, 3, 1))
_SINE = tuple(_f32((-1) ** k / math.factorial(2 * k + 1)) for k in range(5, -1, -1))
_COSINE = tuple(_f32((-1) ** k / math.factorial(2 * k)) for k in range(6, -1, -1))
_ROOT_HALF_BITS = _f32(math.sqrt(0.5)).view(_i32)
# The multipliers with which a SeedSequence hashes its pool of four words (O'Neill's seed_seq_fe).
_HASHES = np.cumprod([0x8B51F9DD] + [0x58F38DED] * 6 * LANES, dtype=np.uint32)


class Stream(NamedTuple):
    """A generator, and the normals that it has drawn ahead."""

    lanes: Array  # uint64, (4, LANES): each lane's three words and its counter
    words: Array  # uint64, (WORDS,)
    halves: Array  # the same memory, as int32
    normals: Array  # float32
    used: Integers  # how many of them are spent, and how many were drawn


def empty_stream(most_at_once: int) -> Stream:
    """It needs a `restart`."""
    lanes, used = isolated(np.zeros((4, LANES), _u64)), isolated(np.array([0, 0]))
    words, normals = isolated(np.zeros(WORDS, _u64)), isolated(np.zeros(most_at_once + BATCH, _f32))
    return Stream(lanes, words, words.view(_i32), normals, used)


def make_stream(seed: np.random.SeedSequence, most_at_once: int) -> Stream:
    restart(stream := empty_stream(most_at_once), seed)
    return stream


def restart(stream: Stream, seed: np.random.SeedSequence) -> None:
    """The lanes get `seed.generate_state(3 * LANES, uint64)`, which NumPy is slow to find."""
    _seed_lanes(seed.pool, _HASHES, stream.lanes, stream.used)


@kernel
def _seed_lanes(pool: Array, hashes: Array, lanes: Array, used: Integers) -> None:
    for i in range(6 * LANES):
        half = np.uint32((pool[i % 4] ^ hashes[i]) * hashes[i + 1])
        word, lane = i // 2 % 3, i // 6
        lanes[word, lane] = lanes[word, lane] >> _u64(32) | _u64(half ^ half >> 16) << _u64(32)
        lanes[3, lane] = 1
    used[0] = used[1] = 0


@vectorised
def next_words(lanes: Array, out: Array) -> None:
    """Advance every lane AT_ONCE times."""
    state = lanes.flat  # With constant offsets, the compiler knows that its rows do not overlap.
    for i in range(LANES):
        a, b, c, counter = state[i], state[LANES + i], state[2 * LANES + i], state[3 * LANES + i]
        for k in range(AT_ONCE):
            out[k * LANES + i] = word = a + b + counter
            a, b, counter = b ^ (b >> _u64(11)), c + (c << _u64(3)), counter + _u64(1)
            c = ((c << _u64(24)) | (c >> _u64(40))) + word
        state[i], state[LANES + i], state[2 * LANES + i], state[3 * LANES + i] = a, b, c, counter


@vectorised
def _polynomial(coefficients: tuple[np.float32, ...], x: np.float32) -> np.float32:
    value = coefficients[0]
    for coefficient in coefficients[1:]:
        value = value * x + coefficient
    return value


@vectorised
def box_muller(halves: Array, out: Array) -> None:
    """Turn BATCH random int32 into as many normals."""
    for i in range(WORDS):
        bits = halves[i]
        uniform = (_f32(_i32(bits & 0x7FFFFFFF)) + _f32(0.5)) * _f32(2.0**-31)
        # uniform = mantissa·2^exponent, with the mantissa between √½ and √2.
        exponent = _i32(_i32(_f32(uniform).view(_i32) - _ROOT_HALF_BITS) >> 23)
        mantissa = _i32(_f32(uniform).view(_i32) - _i32(exponent << 23)).view(_f32)
        s = (mantissa - _f32(1)) / (mantissa + _f32(1))
        radius = np.sqrt(s * _polynomial(_LOG, s * s) - _f32(2 * math.log(2)) * _f32(exponent))
        # The angle covers half a turn, and the radius's spare bit picks the half.
        angle = _f32(halves[WORDS + i]) * _f32(math.pi * 2.0**-32)
        out[i] = radius * angle * _polynomial(_SINE, angle * angle)
        out[WORDS + i] = (radius if bits < 0 else -radius) * _polynomial(_COSINE, angle * angle)


@outlined
def _refill(stream: Stream, count: np.int64) -> None:
    """Move the unspent normals to the front, and draw until there are at least `count`."""
    normals, spent = stream.normals, stream.used[0]
    drawn = stream.used[1] - spent
    unspent = normals[spent:]
    for i in range(drawn):
        normals[i] = unspent[i]
    while drawn < count:
        while stream.lanes[3, 0] <= DISCARDED:  # The counter starts at 1.
            next_words(stream.lanes, stream.words)
        for k in range(0, ROUNDS, AT_ONCE):
            next_words(stream.lanes, stream.words[k * LANES :])
        box_muller(stream.halves, normals[drawn:])
        drawn += BATCH
    stream.used[0], stream.used[1] = 0, drawn


@inlined
def take(stream: Stream, count: int) -> int:
    """Spend `count` normals, and return where they start in `stream.normals`."""
    if stream.used[0] + count > stream.used[1]:
        _refill(stream, np.int64(count))  # Each literal count would compile it again.
    stream.used[0] += count
    return int(stream.used[0] - count)


def chi_square_laws(degrees: Floats) -> Floats:
    """Two rows: the `degrees`, which must be at least 2, and a root that each draw would need."""
    return np.array([degrees, 1 / np.sqrt(9 * (degrees / 2 - 1 / 3))])


@vectorised
def chi_squares(laws: Floats, normals: Array, spare: Stream, out: Floats) -> None:
    """One χ² for each of `laws`, from three `normals` each (Marsaglia and Tsang, 2000).

    Half the sum of two squared normals is the exponential of their acceptance test. A bound on its
    logarithm settles nearly every draw in SIMD; the rest take the full test, and retry on `spare`.
    """
    count = laws.shape[1]
    second, third = normals[count:], normals[2 * count :]
    doubtful = 0
    for j in range(count):
        shape, x = laws[0, j] / 2 - 1 / 3, np.float64(normals[j])
        root = 1 + x * laws[1, j]
        exponential = (second[j] * second[j] + third[j] * third[j]) / 2
        sure = 108 * shape * min(root, 1.0) * exponential > (x * x) * (x * x)
        out[j] = 2 * shape * root * root * root if sure else -1.0
        doubtful += not sure
    if not doubtful:
        return
    for j in range(count):
        if out[j] < 0:
            out[j] = _tested(laws[0, j], normals[j], second[j], third[j])
        if out[j] < 0:
            out[j] = chi_square(laws[0, j], spare)


@outlined
def chi_square(degrees: float, stream: Stream) -> float:
    """One χ² on `degrees` ≥ 2."""
    found = -1.0
    while found < 0:
        z = stream.normals[take(stream, 3) :]
        found = _tested(degrees, z[0], z[1], z[2])
    return found


@outlined
def _tested(degrees: float, x: float, second: float, third: float) -> float:
    """The χ² that the normal `x` proposes, or −1 if it is rejected."""
    shape = degrees / 2 - 1 / 3
    y = x / math.sqrt(9 * shape)
    log_ratio = 3 * shape * (math.log1p(y) - y + y * y / 2 - y * y * y / 3)
    accepted = -(second * second + third * third) / 2 < log_ratio
    return 2 * shape * (1 + y) * (1 + y) * (1 + y) if accepted else -1.0
