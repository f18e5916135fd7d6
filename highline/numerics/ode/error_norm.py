"""How much an error in each unknown matters: as much as it changes a sum, a scalar or a probe."""

from highline.base.arrays import EPSILON, Floats
from highline.jit.decorators import jit, outlined, vectorised
from highline.numerics.ode.rows import absolute_dot, clear
from highline.numerics.ode.system import Work, sum_of

# Sums are resolved relative to at least this, which keeps clear of subnormal numbers' rounding.
TINY = 1e-284
# A sum whose terms cancel is held to the tolerance relative to this share of their sizes.
CANCELLATION = 0.02


@jit
def weigh(work: Work, h: float) -> None:
    """Set the weights at `work.point`, from the sizes there and the Jacobian."""
    shape, sizes, weights = work.shape, work.sizes, work.weights
    first_scalar, sum_count = shape.block_size * shape.blocks, len(shape.sums)
    clear(weights)
    for r in range(sum_count):
        first = shape.offsets[r]
        sizes[r] += CANCELLATION * absolute_dot(shape.sums[r], work.point[first:]) + TINY
        _raise_weights(weights[first:], 1 / sizes[r], shape.sums[r])
    for i in range(shape.scalars + shape.probes):
        j, size = first_scalar + i, sizes[sum_count + i] + TINY
        if i < shape.scalars:
            size += 0.1 * h * abs(work.slope[j])  # It gives a scale to one that passes through 0.
        else:
            # A probe can be no more accurate than the rounding of its inputs allows.
            for a in range(len(work.jacobian.columns)):
                size += 256 * EPSILON * abs(work.jacobian.columns[a, j]) / work.tolerances.step
        weights[j] = 1 / size


@vectorised
def _raise_weights(weights: Floats, unit: float, row: Floats) -> None:
    for j in range(len(row)):
        weight = unit * abs(row[j])
        weight = weight if weight < 1 / TINY else 1 / TINY
        weights[j] = weight if weight > weights[j] else weights[j]


@outlined
def error_size(work: Work, error: Floats) -> float:
    """The relative error that `error` makes. Unless errors may cancel, it is a bound."""
    shape, weights, sizes = work.shape, work.weights, work.sizes
    if not shape.cancelling:
        return absolute_dot(weights, error)
    first_scalar = shape.block_size * shape.blocks
    total = absolute_dot(weights[first_scalar:], error[first_scalar:])
    for r in range(len(shape.sums)):
        total += abs(sum_of(shape, r, error)) / sizes[r]
    return total
