"""The problem that SGD is run on."""

import dataclasses
import functools
import math
from functools import partial
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from highline.base import checks, limits
from highline.base.arrays import Floats
from highline.base.frozen import Frozen, brief
from highline.models.base import Loss
from highline.models.cross_entropy import CrossEntropy
from highline.models.least_squares import LeastSquares, MeanSquaredError, is_least_squares
from highline.models.logistic import Logistic
from highline.models.mixture import Mixture
from highline.models.outputs.base import SeveralOutputs
from highline.models.two_layer import TwoLayer
from highline.problem import classes, data, finite, outputs
from highline.problem.cells import require_representable
from highline.problem.finite import LARGEST_SCALE, SMALLEST_SCALE, Finite, FixedInstance, Instance
from highline.problem.modes import Modes, Resolution
from highline.problem.outputs import FiniteOutputs, Outputs, Start
from highline.problem.random_features import RandomFeatures
from highline.problem.scaling_law import LARGEST_DIMENSION, ScalingLaw
from highline.problem.spectra.base import Spectrum
from highline.problem.spectra.eigenvalues import Isotropic

# Above this dimension, a continuous law is merged into groups, so that a step costs the same.
LARGEST_UNGROUPED = 4096
DEFAULT_GROUPS = 128
_SIGNAL_FIELDS = ("signal_scale", "delta", "overlap", "init_norm", "signal_gram")


def _checked_scale(name: str, value: object) -> float:
    scale = checks.number(name, value, at_least=0, at_most=LARGEST_SCALE)
    if 0 < scale < SMALLEST_SCALE:
        raise ValueError(f"{name} must be 0 or at least {SMALLEST_SCALE:g}, but got {scale!r}")
    return math.fabs(scale)


def _checked_overlap(name: str, value: object) -> Any:
    if isinstance(value, float | int) or not np.ndim(value := checks.plain(value)):
        return checks.number(name, value, at_least=-1e30, at_most=1e30)
    matrix = checks.array(name, value, ndim=(2,))
    checks.number(f"the largest entry of {name}", np.abs(matrix).max(), at_most=1e30)
    return matrix


def _of_network(loss: Loss, mixture: Mixture | None) -> Loss:
    """On a mixture, a loss of one output is that of a network with one linear unit."""
    if mixture is None or isinstance(loss, SeveralOutputs):
        return loss
    if type(loss) not in (LeastSquares, Logistic):
        raise ValueError(
            f"a mixture needs LeastSquares, Logistic, CrossEntropy or TwoLayer, not {loss!r}"
        )
    return TwoLayer(1, activation="linear", loss=loss)


Scale: TypeAlias = Annotated[float, _checked_scale]


class Problem(Frozen):
    """Gaussian samples a ~ N(0, K), a target X*, a start X₀ and a loss, as d grows large.

    The class methods and `at_dimension` make problems of one finite dimension instead.

    Args:
        spectrum: The law of the eigenvalues λ of K.
        loss: A function of ⟨a, X⟩, ⟨a, X*⟩ and the noise.
        signal_scale: Along an eigenvector w, d·⟨X*, w⟩² = signal_scale²·λ^(−delta).
        delta: δ ≥ 0. The larger it is, the more of the signal lies in slow directions.
        overlap: X₀ = overlap·X* + init_norm·(a random unit vector). It is not a cosine. With k
            outputs and q columns in X*, it may be a k × q matrix T, for X₀ = X*·Tᵀ + ….
        init_norm: The length of the random part of X₀, in each of its columns.
        noise_std: The standard deviation ω of the label noise.
        noise_dof: For least squares, makes the noise Student-t with this many degrees of freedom,
            above 2. Its standard deviation is still `noise_std`. By default it is Gaussian.
        mixture: Classes with their own means and labels, in place of a teacher. The columns of X*
            are then the vectors of which those means are made.
        signal_gram: The q × q matrix to which the products of X*'s columns are proportional, in
            every part of the spectrum. By default it is the identity.
    """

    spectrum: Spectrum
    loss: Loss = LeastSquares()
    _: dataclasses.KW_ONLY
    signal_scale: Scale = 1.0
    delta: checks.NonNegative = 0.0
    overlap: Annotated[Any, _checked_overlap] = 0.0
    init_norm: Scale = 0.0
    noise_std: Scale = 0.0
    noise_dof: Annotated[float, partial(checks.number, above=2, at_most=1e12)] | None = None
    mixture: Mixture | None = None
    signal_gram: Annotated[Floats, outputs.checked_gram] | None = None

    def __post_init__(self) -> None:
        checks.instance("spectrum", self.spectrum, Spectrum, "PowerLaw(0.2)")
        checks.instance("loss", self.loss, Loss, "LeastSquares()")
        super().__post_init__()
        if self.mixture is not None:
            checks.instance("mixture", self.mixture, Mixture, "Mixture([1, -1], labels=[1, 0])")
            self._set(loss=_of_network(self.loss, self.mixture))
        is_scaled = isinstance(self.spectrum, data.Data) and self.spectrum.scale is not None
        if isinstance(self.loss, MeanSquaredError) != is_scaled:
            raise ValueError(
                "MeanSquaredError is chosen only in Problem.from_data; elsewhere, use "
                "LeastSquares, which is half of it"
            )
        if self.noise_dof is not None and not is_least_squares(self.loss):
            raise ValueError(
                f"noise_dof needs least squares, since the risk of {self.loss!r} is averaged "
                "over Gaussian noise only; leave noise_dof out"
            )
        if isinstance(self.spectrum, Instance):
            self._check_instance(self.spectrum)
        elif self.delta > 0 and self.spectrum._atom_at_zero() > 0:
            raise ValueError(
                f"delta must be 0 for {self.spectrum!r}, but got {self.delta:g}: the spectrum has "
                "an atom at 0, where the signal λ^(−delta) would be infinite"
            )
        if self._outputs:
            self._check_outputs(self._outputs)
        elif not isinstance(self.overlap, float) or self.signal_gram is not None:
            raise ValueError(
                f"{self.loss!r} has one output, so overlap must be a number, and signal_gram has "
                "no meaning"
            )

    @functools.cached_property
    def _outputs(self) -> Outputs | None:
        """If the loss has several outputs, on Gaussian samples."""
        loss, spectrum = self.loss, self.spectrum
        if not isinstance(loss, SeveralOutputs) or isinstance(spectrum, classes.Classification):
            return None
        found = Outputs(loss, self.mixture, self.noise_std**2, *loss._sizes(self.mixture))
        is_even = getattr(spectrum, "exchangeable", self._start.is_exchangeable())
        return found._replace(exchangeable=found.has_target and is_even)

    @property
    def _start(self) -> Start:
        return Start(self.overlap, self.init_norm, self.signal_gram, self.signal_scale)

    def _check_outputs(self, found: Outputs) -> None:
        k, q = found.units, found.fixed
        self._start.require_sizes(k, q)
        if self.noise_std and (self.mixture or found.has_target):
            raise ValueError("noise_std has no meaning where the labels are classes; leave it out")
        if isinstance(self.loss, TwoLayer) and self.loss.activation == "relu":
            if isinstance(self.spectrum, FiniteOutputs):
                start = self.spectrum.columns[:k]
            else:
                start = np.matmul(*self._start.matrices(k, q))
            if not (self.init_norm or start.any(axis=1).all()):
                raise ValueError("a ReLU unit that starts at 0 never moves; give init_norm, or x0")

    def _check_instance(self, instance: Instance) -> None:
        fixed, found, sizes = set(_SIGNAL_FIELDS), self._outputs, None
        if isinstance(instance, FiniteOutputs):
            sizes = instance.units, len(instance.columns) - instance.units, instance.exchangeable
        else:
            fixed.add("mixture")
        if isinstance(instance, data.Data | RandomFeatures) and not is_least_squares(self.loss):
            fixed.add("loss")
        if isinstance(instance, data.Data):
            fixed.add("noise_dof")
        changed = fixed & self._changed().keys()
        if isinstance(instance, classes.Classification):
            changed |= {"noise_std"} & self._changed().keys()
            loss, counts = self.loss, (None, len(instance.classes))
            if not (
                type(loss) is CrossEntropy and loss.labels == "hard" and loss.classes in counts
            ):
                changed.add("loss")
        if sizes != (found and (found.units, found.fixed, found.exchangeable)):
            changed.add("loss")
        if isinstance(instance, data.Data) and self.noise_std != instance.residual_std:
            changed.add("noise_std")
        if changed:
            raise ValueError(
                f"{' and '.join(sorted(changed))} cannot be chosen for the finite problem "
                f"{instance!r}; build a new problem instead"
            )

    @classmethod
    def from_arrays(
        cls,
        covariance: ArrayLike,
        x_star: ArrayLike,
        x0: ArrayLike | None = None,
        *,
        loss: Loss = LeastSquares(),  # noqa: B008 (immutable)
        noise_std: float = 0.0,
        noise_dof: float | None = None,
        mixture: Mixture | None = None,
    ) -> "Problem":
        """One finite problem.

        Args:
            covariance: K, as a d × d matrix or as its diagonal.
            x_star: X*. With several outputs it is d × q, or the transpose of that.
            x0: X₀, which is 0 by default. With k outputs it is d × k, likewise.
            loss: As for `Problem`.
            noise_std: As for `Problem`.
            noise_dof: As for `Problem`.
            mixture: As for `Problem`.
        """
        settings: dict[str, Any] = {
            "noise_std": noise_std,
            "noise_dof": noise_dof,
            "mixture": mixture,
        }
        if mixture is None and not isinstance(loss, SeveralOutputs):
            return cls(finite.from_arrays(covariance, x_star, x0), loss, **settings)
        found = cls(Isotropic(), loss, init_norm=1.0, **settings)._outputs
        assert found
        return cls(outputs.from_arrays(covariance, x_star, x0, found), loss, **settings)

    @classmethod
    def from_data(
        cls,
        features: ArrayLike,
        labels: ArrayLike,
        x0: ArrayLike | None = None,
        *,
        loss: Loss = LeastSquares(),  # noqa: B008 (immutable)
        test: tuple[ArrayLike, ArrayLike] | None = None,
        bias: bool = False,
    ) -> "Problem":
        """Multi-pass training on a data set, by default of the mean of ½‖Wa − y‖² over its rows.

        `simulate` runs on the real rows, and `predict` follows them with `method="discrete"`. Its
        other methods treat them as Gaussian, with K = AᵀA/n, the least-norm solution as X*, and
        its mean squared residual as ω². A classifier has no equations and no X*, so its answers
        come from real runs. Arrays, pandas frames and PyTorch tensors are accepted.

        Args:
            features: A, with one row a sample. It is neither centred nor scaled.
            labels: One number a row, or one column for each of C outputs, such as one-hot classes.
                The squared error fits numbered classes as numbers, and the printed problem says
                so. `CrossEntropy` takes whole numbers or text, and has an output for each class,
                in sorted order.
            x0: X₀, which is 0 by default. For C outputs it is C × d, like the weight of a
                `torch.nn.Linear`. Unless C = d, its transpose is understood too.
            loss: `LeastSquares()`, `MeanSquaredError()` for the units of `torch.nn.MSELoss()`, or
                `CrossEntropy()` for a classifier.
            test: Held-out features and labels. Results then have a `.test_risk`, and those of a
                classifier a `.test_accuracy`.
            bias: Whether to append a column of ones. Its weight is decayed like any other, is the
                last column of `x0`, and counts in d.
        """
        checks.instance("loss", loss, Loss, "MeanSquaredError()")
        given = features, labels, x0, test, checks.flag("bias", bias)
        if type(loss) is CrossEntropy and loss.labels == "hard":
            return cls(classes.from_data(*given, loss.classes), loss)
        if not is_least_squares(loss):
            raise ValueError(
                "a data set needs LeastSquares or MeanSquaredError, or CrossEntropy with hard "
                f"labels, not {loss!r}"
            )
        rows = data.from_data(*given, isinstance(loss, MeanSquaredError))
        return cls(rows, loss, noise_std=rows.residual_std)

    @classmethod
    def random_features(
        cls,
        covariance: ArrayLike,
        target: ArrayLike,
        *,
        d: int,
        noise_std: float = 0.0,
        noise_dof: float | None = None,
    ) -> "Problem":
        """Least squares on d random projections a = Wᵀξ of ξ ~ N(0, diag(covariance)), from X₀ = 0.

        The risk includes the part of the label that the features cannot fit, and the excess risk
        does not. Each simulated run draws its own W, with N(0, 1/d) entries.

        Args:
            covariance: The v variances of ξ.
            target: τ, of length v. The label is ⟨ξ, τ⟩ plus noise.
            d: The number of features.
            noise_std: As for `Problem`.
            noise_dof: As for `Problem`.
        """
        arrays: Any = covariance, target
        return cls(RandomFeatures(d, *arrays), noise_std=noise_std, noise_dof=noise_dof)

    @classmethod
    def scaling_law(
        cls,
        d: int,
        *,
        eigenvalue_exponent: float,
        target_exponent: float,
        latent_dimension: int | None = None,
        noise_std: float = 0.0,
        noise_dof: float | None = None,
    ) -> "Problem":
        """Least squares from X₀ = 0, with eigenvalues and a target that are powers of their index.

        A prediction takes about the same time and memory at any d. Only `simulate` and
        `method="exact"` list all the directions.

        Args:
            d: The dimension, up to 1e15.
            eigenvalue_exponent: λ_j = j^(−eigenvalue_exponent), for j = 1, …, d. It is at least 0.
            target_exponent: X*_j = j^(−target_exponent).
            latent_dimension: If given, the two powers describe data with this many directions, and
                the model has d [random features][highline.Problem.random_features] of them.
            noise_std: As for `Problem`.
            noise_dof: As for `Problem`.
        """
        noise: dict[str, Any] = {"noise_std": noise_std, "noise_dof": noise_dof}
        if latent_dimension is None:
            return cls(ScalingLaw(d, eigenvalue_exponent, target_exponent), **noise)
        d = checks.integer("d", d, at_most=LARGEST_DIMENSION)
        v = checks.integer("latent_dimension", latent_dimension, at_most=LARGEST_DIMENSION)
        law = ScalingLaw(v, eigenvalue_exponent, target_exponent)
        return cls(RandomFeatures(d, None, None, law), **noise)

    @property
    def dimension(self) -> int | None:
        """d for a finite problem, and `None` for a law."""
        return self.spectrum.dimension if isinstance(self.spectrum, Instance) else None

    def at_dimension(self, d: int, *, groups: int | None = None, seed: int = 0) -> "Problem":
        """A finite problem that follows this law.

        Its eigenvalues are the means of d cells of equal probability, and each cell keeps its share
        of the initial risk. Where that is infinite, the signal takes the law's value at λ. An
        atom at 0 becomes a null space of the nearest whole dimension.

        Args:
            d: The dimension.
            groups: Merge the cells into this many distinct values, spaced evenly in log λ. A step
                of SGD costs time in proportion to that number. `None` means 128 for a continuous
                law above d = 4096, and no merging otherwise.
            seed: Fixes the random part of X₀.
        """
        d, seed = checks.integer("d", d), checks.integer("seed", seed, at_least=0, at_most=math.inf)
        checks.number("d", d, at_most=1e15)
        groups = None if groups is None else checks.integer("groups", groups)
        if self.dimension is not None:
            if d != self.dimension or groups is not None:
                raise ValueError(
                    f"this problem is already finite, with d = {self.dimension}, so it cannot be "
                    f"given d = {d}{' or groups' if groups else ''}; leave d out, or use a law"
                )
            return self
        if groups is None and self.spectrum._continuous and d > LARGEST_UNGROUPED:
            groups = DEFAULT_GROUPS
        limits.require_memory(200 * min(groups or 0, d), f"a problem with {groups} groups")
        with np.errstate(over="ignore", invalid="ignore"):
            # With a mixture, a cell keeps its share of the means' lengths in place of the risk.
            by_length = bool(self.mixture and self.delta)
            cells = self.spectrum._cells(d, self.delta + by_length, groups)
            cells = cells._replace(signal=cells.signal * cells.values) if by_length else cells
        require_representable(cells.values[cells.values > 0].min(), d)
        if not np.isfinite(cells.signal).all():
            raise ValueError(f"at d = {d}, the signal λ^(−{self.delta:g}) overflows; lower delta")
        if self._outputs:
            drawn = outputs.from_cells(cells, self._outputs, self._start, seed)
            return Problem(drawn, self.loss, noise_std=self.noise_std, mixture=self.mixture)
        instance = finite.from_cells(cells, self.signal_scale, self.overlap, self.init_norm, seed)
        return Problem(instance, self.loss, noise_std=self.noise_std, noise_dof=self.noise_dof)

    def __repr__(self) -> str:
        spectrum, *settings = (f"{name}={brief(value)}" for name, value in self._changed().items())
        return f"Problem({', '.join([spectrum.removeprefix('spectrum='), *settings])})"

    def _has_coordinates(self) -> bool:
        """Whether K is known in the user's own coordinates. A law is taken to be diagonal."""
        # The subclasses of `Finite` keep their eigenvectors.
        if type(self.spectrum) is Finite or isinstance(self.spectrum, FiniteOutputs):
            return self.spectrum.diagonal
        return not isinstance(self.spectrum, RandomFeatures)

    def _with_start(self, number: int) -> "Problem":
        """With another of the starts that `at_dimension` may draw."""
        if not (isinstance(self.spectrum, FiniteOutputs) and self.spectrum.init_norm):
            raise ValueError(
                "starts needs random starts to draw, so take problem.at_dimension(d) of a law "
                "with init_norm above 0, and with TwoLayer, CrossEntropy or a mixture"
            )
        return dataclasses.replace(self, spectrum=self.spectrum._drawn(number))

    def _noise_variance(self) -> float:
        unfit = self.spectrum._unfit_variance() if isinstance(self.spectrum, Instance) else 0.0
        return self.noise_std**2 + unfit

    def _stability_threshold(self, batch_size: int = 1) -> float:
        """The constant γ from which plain SGD's mean risk on least squares is unbounded.

        It is 2B/m for a law, and lower at any finite d. The rows of a data set count as Gaussian.
        """
        return self.spectrum._stability_threshold(batch_size)

    def _modes(
        self, resolution: Resolution, contour: bool, reference: float = 1.0, apart: bool = False
    ) -> Modes:
        """The quadrature of all four measures, with X₀ − reference·X* as the error.

        With `apart`, only like coordinates of a finite problem share a node.
        """
        spectrum, delta = self.spectrum, self.delta if self.signal_scale else 0.0
        if not spectrum._finite_risk(delta):
            raise ValueError(
                f"the initial risk is infinite for {spectrum!r} with delta = {delta:g} (on a power "
                "law, whenever beta + delta ≥ 2); only problem.at_dimension(d) makes sense there"
            )
        if reference != 1 and isinstance(spectrum, Finite):
            error = spectrum.error + (1 - reference) * spectrum.star
            spectrum = dataclasses.replace(spectrum, error=error)
        if apart and isinstance(spectrum, FixedInstance):
            return spectrum._coordinate_modes(resolution)
        modes = (spectrum._contour_modes if contour else spectrum._modes)(delta, resolution)
        if isinstance(spectrum, Instance):
            return modes
        if self._outputs:
            mixing = self._start.mixing(self._outputs)
        else:
            mixing = _mixing(self.init_norm, self.overlap - reference, self.signal_scale**2)
        own, tilted = modes.frozen.tolist()
        frozen = [(a and a * own) + (b and b * tilted) for a, b in mixing.tolist()]  # not 0·∞
        return Modes(modes.nodes, mixing.dot(modes.weights), np.array(frozen))


@functools.lru_cache(maxsize=16)
def _mixing(norm: float, gap: float, signal: float) -> Floats:
    """Each row of weights, in terms of a law's own measure and its signal's."""
    return np.array([(1, 0), (norm**2, gap**2 * signal), (0, gap * signal), (0, signal)], float)
