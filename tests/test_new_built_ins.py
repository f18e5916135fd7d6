"""A class that is added to the package needs no edit elsewhere, though its code is remembered."""

import numpy as np
from numpy.testing import assert_allclose

import highline as hl
from highline.algorithms.updates.base import Linear, UpdateWrapper


def built_in(cls):
    cls.__module__ = "highline.added"
    return cls


def test_a_loss_without_averages_whose_noise_is_not_additive():
    @built_in
    class Tilted(hl.Loss):
        def value(self, sample):
            return (1 + sample.noise**2) * (sample.residual - sample.noise) ** 2 / 2

        def derivative(self, sample):
            return (1 + sample.noise**2) * (sample.residual - sample.noise)

    curve = hl.predict(hl.Problem(hl.Isotropic(), Tilted(), noise_std=1), hl.Constant(0.1), [0])
    assert_allclose(curve.risk, 3)  # (1 + 1 + 1 + 3)/2, since E ε⁴ = 3


def test_a_rule_and_an_update_with_a_setting_that_is_text():
    @built_in
    class Paced(hl.Rule):
        pace: str

        def rate(self, now, memory):
            return 1.0 if self.pace == "full" else 0.5

    @built_in
    class Shortened(UpdateWrapper, Linear):
        pace: str

        def _transform(self, now, _, at):
            return at.direction * (1.0 if self.pace == "full" else 0.5), 0.0

    for pace, rate in ("full", 1.0), ("half", 0.25):
        curve = hl.predict(hl.Problem(hl.Isotropic()), Shortened(Paced(pace), pace), [1])
        assert_allclose(curve.risk, np.exp(-rate * (2 - rate)) / 2, rtol=1e-8)
