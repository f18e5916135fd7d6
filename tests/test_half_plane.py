"""The lattice that stands in for a batch's factor."""

import math

import numpy as np
import pytest

from highline.numerics.half_plane import HalfPlaneTable


def singular(x, y):
    return np.array([math.log(math.hypot(x, y)), math.cos(math.atan2(y, x + 1))])


@pytest.mark.parametrize("foci", [(0.0, -1.0), (0.0, -1.0, -2.0)])
def test_a_path_along_the_axis_into_a_focus_needs_few_points(foci):
    points = []
    table = HalfPlaneTable(lambda *at: points.append(at) or singular(*at), 0.25, foci)
    for distance in np.geomspace(0.5, 1e-7, 200):
        at = -distance, 0.02 * distance
        assert table.at(*at) == pytest.approx(singular(*at), abs=2e-4)
    # Points that were spaced in proportion to y would number over 15,000.
    assert len(points) < 1000
