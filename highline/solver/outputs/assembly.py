"""From a request with several outputs, and a quadrature, to the system that is solved."""

import functools
import math
from typing import Any, cast

import numpy as np

from highline.base.arrays import Array, Floats
from highline.jit.callbacks import CompiledServer
from highline.models.compilation import compile_loss
from highline.models.least_squares import LeastSquares
from highline.models.outputs.base import Exchange, Model, Overlaps
from highline.numerics.ode.system import Shape, Work
from highline.problem.modes import EIGEN, ERROR, SIGNAL, Modes
from highline.problem.outputs import GRAM, places_in_triangle
from highline.solver import assembly
from highline.solver.assembly import BY_DISTANCE, BY_GRADIENT, BY_RISK, Assembly, Host
from highline.solver.equations import PROBES, TERM, Equations
from highline.solver.moments import as_columns, moments_on
from highline.solver.outputs import coupling, symmetry
from highline.solver.outputs.coupling import Coupling, Readings
from highline.solver.outputs.newton import NewtonSolver
from highline.solver.request import DISTANCE, EXCESS, RATE, STATISTICS, VARIANCE, Request

# A node with more unknowns than this is left to `NewtonSolver`, which needs real nodes.
LARGEST_PLAIN_BLOCK, LARGEST_COMPLEX_BLOCK = 30, 120
# A risk this many times the scale of the start counts as infinite. Each e-fold costs about a step.
BLOWN_UP = 1e20
# The places of the two servers that a system adds to those of its `Host`.
MODEL, COUPLING = 2, 3


class OutputsAssembly(Assembly):
    """Z has the k columns of each vector in turn, and then F's."""

    def __init__(self, request: Request, modes: Modes) -> None:
        """Any `modes` will do. They show the symmetries of the start."""
        super().__init__(request, compile_loss(LeastSquares(), 0.0, 0.0))  # which is never called
        assert request.training.problem._outputs
        self.outputs = request.training.problem._outputs
        self._k, self._q = k, q = self.outputs.solved_sizes
        self._moving = k * len(self._stack.start)
        self.is_cheap, self.table_rows = False, STATISTICS + Overlaps.size(k, q)
        if self.outputs.mixture and modes.frozen[SIGNAL] == math.inf:
            raise ValueError(
                "the means of this mixture are infinitely long (on a power law, whenever beta + "
                "delta ≥ 1); lower delta, or use problem.at_dimension(d)"
            )
        loss, is_mixed = self.outputs.loss, bool(self._stack.query[0] < 1)
        self._layer, self.first_model = loss._second_layer(k), self.model(modes)
        model, gram = self.first_model, self._gram(modes)
        first = Overlaps(
            gram.sum(axis=2).real, (gram[:k, k:] @ (1 / modes.nodes)).real, self._layer
        )
        scale = np.trace(first.covariance) + abs(model.within_reach(first, False).excess_risk)
        self._floor, self._largest_risk = model.floor, float(BLOWN_UP * (1 + model.minimum + scale))
        self.symmetries = symmetry.kept_by(gram, loss._symmetries(self.outputs.mixture))
        travel = self._reads & {"squared_travel"}
        self._vectors = assembly.layout_of(
            self._groups, is_mixed, frozenset(travel), True, 0.0, 0
        ).vectors
        self._find_links()

    def _gram(self, modes: Modes) -> Array:
        """Of [X₀ | F], at each node."""
        return np.asarray(modes.weights[GRAM + places_in_triangle(self._k + self._q)])

    def model(self, modes: Modes) -> Model:
        b22 = self._gram(modes)[self._k :, self._k :].sum(axis=2).real
        return self.outputs.model(b22, self.request.sampling)

    def add_floors(self, sizes: Floats, table: Floats) -> None:
        floor = self._floor / self.request.rtol
        sizes[EXCESS] += floor
        sizes[RATE] *= 1 + floor / (np.abs(table[EXCESS]) + self._floor)
        sizes[DISTANCE:] += table[VARIANCE] / (self._k + self._q)

    def limitation(self, host: Host) -> str:
        at = cast(CompiledServer, host.servers[COUPLING]).arrays.exchange.at
        return self.first_model.limitation(at) or super().limitation(host)

    def start(self, modes: Modes) -> Floats:
        k, rule, starts = self._k, self.request.rule, self._stack.start
        sources = np.append(np.tile(np.arange(k), len(starts)), k + np.arange(self._q))
        shares = np.append(np.repeat(starts, k), np.ones(self._q))
        a, b = np.triu_indices(self._moving, m=len(sources))
        moments = (shares[a] * shares[b])[:, None] * self._gram(modes)[sources[a], sources[b]]
        layer = np.outer(starts, self._layer).flat if self.outputs.loss._layer_rate else ()
        return np.append(as_columns(moments), [0.0, *rule.start[: rule.memory_size], *layer])

    def _find_links(self) -> None:
        """Which sums over the nodes are needed, and where each goes among the `Readings`."""
        k, q, outputs, reads = self._k, self._q, self.outputs, self._reads
        p, size, units = k + q, Overlaps.size(k, q), np.arange(k)
        rows, columns, signs = symmetry.representatives(p, self.symmetries)
        self._ends = np.cumsum([size, size, p * p, k, 3])
        places: Any = np.split(np.arange(self._ends[-1]), self._ends[:-1])
        seen, shown = (cast(Any, Overlaps.of(each, k, q)) for each in places[:2])
        reported, travel, copies = self._stack.reported, self._vectors.travel, outputs.copies
        links, layers = [], []

        def link(targets: Any, function: int, vector: int, a: Any, b: Any, weights: Any) -> None:
            """Add weights times the sums for the columns a and b of [this vector | F]."""
            own = np.append(vector * k + units, self._moving + np.arange(q))
            parts = np.broadcast_arrays(targets, function, own[a], own[b], weights)
            links.append(np.reshape(parts, (5, -1)))

        whole = rows[:p], columns[:p], signs[:p]
        for n, (at, vector) in enumerate([(seen, 0), (shown, reported)]):
            link(at.covariance, BY_RISK, vector, *whole)
            layers.append([at.second_layer, vector * k + columns[p, :k], signs[p, :k]])
            if outputs.mixture:
                link(at.means, BY_DISTANCE, vector, *(each[:k, k:] for each in whole))
            if outputs.has_target and (n or "squared_distance" in reads):
                for a, b, weight in (0, 0, 1), (0, k, -2), (k, k, 1):
                    link(places[4][n], BY_DISTANCE, vector, a + units, b + units, weight * copies)
        if "squared_risk_gradient" in reads:
            link(places[2].reshape(p, p), BY_GRADIENT, 0, *whole)
        if travel:
            link(places[4][coupling.TRAVEL], BY_DISTANCE, travel, units, units, copies)
            layers.append([places[3], travel * k + units, np.ones(k)])

        table = np.hstack(links)
        table = table[:, table[4] != 0]
        moves = table[2] < self._moving
        self._fixed_links = *table[:4, ~moves].astype(int), table[4, ~moves]
        targets, self._weights = table[0, moves].astype(int), table[4, moves]
        shape = 3, self._moving, self._moving + q
        keys, sources = np.unique(
            np.ravel_multi_index(table[1:4, moves].astype(int), shape), return_inverse=True
        )
        self._entries = np.array(np.unravel_index(keys, shape))  # each sum's function, a and b
        inputs = np.unique(sources[targets != places[4][coupling.SHOWN_FROM_TARGET]])

        self._first_layer_scalar = count = len(keys) + 1 + self.request.rule.memory_size
        self._constants: Any = np.zeros(self._ends[-1])
        if outputs.loss._layer_rate:
            layer_targets, layer_sources, layer_signs = np.hstack(layers).astype(int)
            targets = np.append(targets, layer_targets)
            sources = np.append(sources, count + layer_sources)
            self._weights, count = np.append(self._weights, layer_signs), count + self._moving
        else:
            self._constants[seen.second_layer] = self._constants[shown.second_layer] = self._layer
        self._targets, self._sources, self._scalars = targets, sources, count - len(keys)
        self._inputs = np.append(inputs, np.arange(len(keys) + 1, count))

    def _readings(self, modes: Modes, fixed_grams: Floats) -> Readings:
        constants, (targets, functions, a, b, weights) = self._constants.copy(), self._fixed_links
        np.add.at(
            constants, targets, weights * fixed_grams[a - self._moving, b - self._moving, functions]
        )
        flat, p = np.zeros(len(constants)), self._k + self._q
        if self.outputs.has_target:
            constants[-3:-1] += self.outputs.copies * modes.frozen[ERROR]
        seen, shown, gram, *rest = np.split(flat, self._ends[:-1])
        links = self._targets, self._sources, self._weights
        return Readings(flat, constants, *links, seen, shown, gram.reshape(p, p), *rest)

    def system(self, modes: Modes, reference: float, host: Host) -> tuple[Equations, Shape]:
        k, q, m, (nodes, weights, _) = self._k, self._q, self._moving, modes
        functions, (which, a, b) = _functions(nodes), self._entries
        sources, fixed = nodes * weights[EIGEN], weights[-q * (q + 1) // 2 :]
        moments = moments_on(nodes, sources, fixed, np.eye(m)[0], m + q, np.zeros(m, bool))
        terms = np.zeros(len(which), TERM)
        equations = self._equations(modes, reference, host, moments, self._vectors, terms)
        host.states["noise"], facts = (equations.dimension, 0.0), equations.facts

        model, exchange = self.model(modes), Exchange.of(k, q)
        fixed_grams = (self._gram(modes)[k:, k:] @ functions.T).real
        host.servers.append(model.server(exchange))
        arrays = Coupling(
            system=equations,
            model=host.servers[MODEL].callback,
            exchange=exchange,
            readings=self._readings(modes, fixed_grams),
            fixed_gram=fixed_grams[..., BY_DISTANCE] * bool(self.outputs.mixture),
            copies=float(self.outputs.copies),
            minimum=float(model.minimum),
            largest_risk=self._largest_risk,
            reports_average=bool(self._stack.reported),
            reads_gradient="squared_risk_gradient" in self.request.reads,
            layer_rate=self.outputs.loss._layer_rate,
            first_layer_scalar=self._first_layer_scalar,
            value_count=len(which) + self._scalars + PROBES,
            sum_units=np.column_stack([a % k, np.where(b < m, b % k, b - m + k)]),
            sum_scales=np.array([1, facts.mean_square / facts.mean, 1 / facts.mean])[which],
        )
        host.servers.append(CompiledServer(coupling.template, arrays))
        record = host.record._replace(outputs=np.zeros(1, int))
        equations = equations._replace(record=record, outputs=host.servers[COUPLING].callback)
        return equations, self._shape(nodes)

    def work(self, system: Equations, shape: Shape, y: Floats, host: Host) -> Work:
        work = super().work(system, shape, y, host)
        if not shape.has_own_solver:
            return work
        functions = _functions(system.moments.nodes[0])
        linearise = functools.partial(self.first_model.linearise, host.servers[MODEL])
        solver = NewtonSolver(system, work, functions, self._entries[0], linearise)
        host.servers.append(solver.server)
        return work._replace(own_solver=solver.shared)

    def _shape(self, nodes: Array) -> Shape:
        request, m, q, (which, a, b) = self.request, self._moving, self._q, self._entries
        rows, entries = as_columns(_functions(nodes).conj()), m * (m + 1) // 2 + m * q
        block_size = entries * rows.shape[1] // len(nodes)
        if request.contour and block_size > LARGEST_COMPLEX_BLOCK:
            raise ValueError(
                f"a contour allows {LARGEST_COMPLEX_BLOCK // 2} overlaps that move, but this needs "
                f"{entries}; use method='eigen', with eigenvalues or a Density"
            )
        return Shape(
            block_size=block_size,
            blocks=len(nodes),
            scalars=self._scalars,
            probes=PROBES,
            sums=rows[which],
            offsets=(a * (2 * (m + q) - a - 1) // 2 + b) * rows.shape[1],
            inputs=self._inputs,
            nonlinear=np.zeros(block_size, bool),
            cancelling=request.dephases,
            has_own_solver=not request.contour and block_size > LARGEST_PLAIN_BLOCK,
            in_log_time=True,
        )


def _functions(nodes: Array) -> Array:
    """The weights of the sums BY_RISK, BY_GRADIENT and BY_DISTANCE."""
    return np.array([nodes**0, nodes, 1 / nodes])
