"""The stepper on textbook problems, none of which has anything to do with SGD."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from highline.jit.decorators import jit, kernel
from highline.jit.packs import LANES
from highline.jit.references import by_reference
from highline.numerics.ode import control, stepper, tableau
from highline.numerics.ode.system import Shape, allocate
from highline.numerics.small_matrices import invert

LINEAR, VAN_DER_POL, ROBERTSON, PROTHERO = range(4)


class Textbook(NamedTuple):
    """Blocks of two, and three scalars. One class for all problems compiles the stepper once."""

    kind: int
    numbers: np.ndarray  # one column a block
    held: np.ndarray

    @jit
    def couple(self, t, values, out):
        a, b, c = values[2], values[3], values[4]
        self.held[0] = values[0]
        out[0] = out[1] = out[2] = 0.0
        if self.kind == ROBERTSON:
            out[0], out[2] = 1e4 * b * c - 0.04 * a, 3e7 * b * b
            out[1] = -out[0] - out[2]
        elif self.kind == PROTHERO:
            out[0] = self.numbers[0, 0] * (2 + math.sin(t) - a) + math.cos(t)

    @jit
    def block_slopes(self, y, out):
        m, count = self.numbers, self.numbers.shape[1]
        for i in range(count):
            x, v = y[i], y[count + i]
            out[i] = out[count + i] = 0.0
            if self.kind == LINEAR:
                out[i] = m[0, i] * x + m[1, i] * v + m[4, i] * self.held[0]
                out[count + i] = m[2, i] * x + m[3, i] * v
            elif self.kind == VAN_DER_POL:
                out[i], out[count + i] = v, ((1 - x * x) * v - x) / m[0, i]

    @jit
    def adjust_scales(self, values, sizes, nudges):
        sizes[0] += 1e-3
        sizes[1] += 1e-3


@kernel
def integrate(system, work, clocks, times, table):
    """Step until the last time, or until no stride fits. Return how many times were passed."""
    system, work, clock, done = by_reference(system), by_reference(work), clocks[0], 0
    while done < len(times) and not clock.stalled:
        control.propose(clock, clock.wanted_h)
        if clock.h < clock.shortest_stride:
            break
        if not stepper.attempt(system, work, clock, clock.t >= 0):
            continue
        while done < len(times) and times[done] <= clock.t + clock.h:
            stepper.move_to(work, clock, (times[done] - clock.t) / clock.h)
            for j in range(table.shape[1]):
                table[done, j] = work.point[j]
            done += 1
        stepper.finish(work, clock, 1.0, clock.t >= 0)
    return done


def solve(kind, numbers, blocks, scalars, times, rtol=1e-9, step=None, is_map=False):
    """The blocks are padded to whole packs, with copies of the last that enter no sum."""
    numbers, times = np.array(numbers, float).reshape(len(numbers), -1), np.array(times, float)
    count = numbers.shape[1]
    copies = np.minimum(np.arange(count + -count % LANES), count - 1)
    is_own = np.arange(len(copies)) < count
    start = np.r_[np.reshape(blocks, (2, -1))[:, copies].ravel(), scalars]
    sums, nonlinear = np.kron(np.eye(2), 1.0 * is_own), np.full(2, kind == VAN_DER_POL)
    offsets, inputs = np.zeros(2, int), np.array([0, 2, 3, 4])
    shape = Shape(2, len(copies), 3, 0, sums, offsets, inputs, nonlinear, False)
    tolerances = control.Tolerances(1e3, 1e-14) if step else control.Tolerances.of(rtol)
    clocks, table = np.zeros(1, control.CLOCK), np.full((len(times), len(start)), np.nan)
    clocks["stop"], clocks["longest"] = times[-1] * (1 + is_map), step or math.inf
    clocks["shortest_stride"] = tableau.SHORTEST_STRIDE * is_map
    clocks["wanted_h"] = step or clocks["shortest_stride"][0] or 1e-6
    work = allocate(shape, start, tolerances, is_map)
    system = Textbook(kind, numbers.take(copies, axis=1), np.zeros(1))
    assert integrate(system, work, clocks, times, table) == len(times)
    return table[:, np.r_[is_own, is_own, [True] * 3]], int(clocks["steps"][0])


def dense(numbers):
    """The matrix of a LINEAR problem."""
    a, b, c, d, source = numbers
    return np.block([[np.diag(a) + source[:, None], np.diag(b)], [np.diag(c), np.diag(d)]])


def test_robertsons_reaction():
    table, steps = solve(ROBERTSON, [0], [0, 0], [1, 0, 0], [40, 1e11])
    # From Hairer and Wanner, Solving ODEs II, and from the Bari test set.
    assert_allclose(table[0, 2:], [0.7158270687, 9.185534764e-6, 0.2841637457], rtol=1e-9)
    assert_allclose(table[1, 2:], [2.083340149701e-8, 8.333360770335e-14, 0.9999999791665], 2e-8)
    assert steps < 200


@pytest.mark.parametrize("stiffness", [1.0, 1e3, 1e9])
def test_prothero_and_robinson_keep_their_accuracy_at_any_stiffness(stiffness):
    t = np.linspace(0, 20, 57)
    table, steps = solve(PROTHERO, [stiffness], [0, 0], [3, 0, 0], t)
    assert_allclose(table[:, 2], 2 + np.sin(t) + np.exp(-stiffness * t), rtol=1e-9)
    assert steps < 70


def test_van_der_pol_through_its_jumps():
    def slopes(_, y):
        return y[1], ((1 - y[0] ** 2) * y[1] - y[0]) / 1e-3

    t = [0.5, 1.2, 2.0]
    expected = solve_ivp(slopes, (0, 2), [2, 0], "LSODA", t, rtol=1e-13, atol=1e-13).y.T
    assert_allclose(solve(VAN_DER_POL, [1e-3], [2, 0], [0, 0, 0], t)[0][:, :2], expected, rtol=1e-8)


def coupled_oscillators(scale):
    rates = scale * np.geomspace(1e-6, 1, 30)
    return np.array([0 * rates, scale + 0 * rates, -rates, -0.5 * scale + 0 * rates, rates / 100])


def test_blocks_that_meet_through_a_sum():
    numbers, start, t = coupled_oscillators(1.0), np.r_[np.ones(30), np.zeros(30)], [3, 1e3, 1e6]
    table, steps = solve(LINEAR, numbers, start, [0, 0, 0], t)
    expected = np.array([expm(dense(numbers) * time) @ start for time in t])
    assert_allclose(table[:, :30].sum(axis=1), expected[:, :30].sum(axis=1), rtol=1e-9)
    assert steps < 100


def test_strides_over_a_map_match_its_powers():
    numbers, start = coupled_oscillators(0.002), np.r_[np.ones(30), np.zeros(30)]
    counts = [7, 1001, 54_321, 2**27 + 1]
    table, steps = solve(LINEAR, numbers, start, [0, 0, 0], counts, rtol=1e-10, is_map=True)
    step = (np.eye(60) + dense(numbers).astype(np.longdouble)).astype(np.longdouble)
    expected = np.array([np.linalg.matrix_power(step, n) @ start for n in counts], float)
    assert_allclose(table[:, :30].sum(axis=1), expected[:, :30].sum(axis=1), rtol=1e-9)
    assert steps < 2500
    # The differential equation with the same slopes is no substitute.
    assert abs((expm(1001 * dense(numbers)) @ start)[:30].sum() / expected[1, :30].sum() - 1) > 1e-6


@pytest.mark.parametrize(("place", "steps", "order"), [(1.0, (3, 4), 15), (0.54, (0.3, 0.6), 9)])
def test_the_order_at_the_end_of_a_step_and_inside_it(place, steps, order):
    errors = []
    for h in steps:
        times = [48.0] if place == 1 else [place * h, h]
        x, v = solve(LINEAR, [0, 1, -1, 0, 0], [1, 0], [0, 0, 0], times, step=h)[0][0, :2]
        errors.append(math.hypot(x - math.cos(times[0]), v + math.sin(times[0])))
    fitted = math.log(errors[1] / errors[0]) / math.log(steps[1] / steps[0])
    assert fitted == pytest.approx(order, abs=0.5)


@pytest.mark.parametrize("wanted", [128, 191, 1000, 1e9, 1e40])
def test_a_stride_differences_polynomials_exactly_and_damps_every_stable_map(wanted):
    n, index = tableau.fit_stride(float(wanted))
    rule = tableau.strides().view(np.recarray)[index]
    assert 0.8 * wanted < n <= wanted
    for power in range(1, tableau.STAGES + 1):
        terms = [
            math.comb(power, k) * rule.nodes ** (power - k) / n ** (k - 1)
            for k in range(1, power + 1)
        ]
        assert_allclose(rule.slopes @ rule.nodes**power, sum(terms), atol=1e-12)
    basis, ones = np.empty(tableau.STAGES), np.ones(tableau.STAGES)
    tableau.basis_at(rule, 1.0, basis)
    for z in n * np.expm1(1j * np.geomspace(0.1 / n, np.pi, 300)):
        growth = 1 + basis @ np.linalg.solve(rule.slopes - z * np.diag(ones), z * ones)
        assert abs(growth) < 1 + 1e-4


def test_inversion_pivots():
    matrix = np.random.default_rng(0).standard_normal((5, 10)).view(complex)
    matrix[0, 0], inverse = 0, np.empty((5, 5), complex)
    invert(matrix.copy(), inverse)
    assert_allclose(inverse, np.linalg.inv(matrix), rtol=1e-12)
