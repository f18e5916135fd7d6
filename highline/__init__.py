"""Exact risk and learning-rate curves of adaptive SGD in high dimensions."""

from highline import minibatch, optim
from highline.algorithms.rules.adagrad_norm import AdaGradNorm
from highline.algorithms.rules.base import Quantities, Rule
from highline.algorithms.rules.constant import Constant
from highline.algorithms.rules.d_adaptation import DAdaptation
from highline.algorithms.rules.dog import DoG
from highline.algorithms.rules.implicit import Implicit
from highline.algorithms.rules.line_search import LineSearch
from highline.algorithms.rules.polyak import Polyak
from highline.algorithms.rules.rmsprop_norm import RMSpropNorm
from highline.algorithms.rules.schedules import Scaled, Schedule
from highline.algorithms.rules.shapes import Cosine, Linear, WarmupStableDecay
from highline.algorithms.updates.adam import AdaGrad, Adam, RMSprop
from highline.algorithms.updates.averaging import Averaged, ScheduleFree
from highline.algorithms.updates.bcos import BCOS, SignSGD
from highline.algorithms.updates.clipping import Clipped, Normalised
from highline.algorithms.updates.momentum import DANA, Momentum
from highline.algorithms.updates.sampled_rates import Armijo, StochasticPolyak
from highline.algorithms.updates.weight_decay import WeightDecay
from highline.analysis.asymptotics import asymptotics
from highline.analysis.frontier import compute_optimal
from highline.analysis.optimal_schedule import optimal_schedule
from highline.analysis.phases import phase_diagram
from highline.analysis.power_laws import fit_power_law
from highline.analysis.tuning import tune
from highline.bands.compare import compare
from highline.bands.concentration import concentration
from highline.bands.fluctuations import fluctuations
from highline.base.errors import DivergenceWarning, SolverError, ValidityWarning
from highline.methods.predict import predict
from highline.models.base import Loss, Moments, Sample
from highline.models.least_squares import LeastSquares
from highline.models.logistic import Logistic
from highline.models.phase_retrieval import PhaseRetrieval
from highline.problem.problem import Problem
from highline.problem.spectra.density import Density
from highline.problem.spectra.eigenvalues import Eigenvalues, Isotropic
from highline.problem.spectra.marchenko_pastur import MarchenkoPastur
from highline.problem.spectra.power_law import PowerLaw
from highline.problem.spectra.resolvent import Resolvent
from highline.results.asymptotics import Asymptotics
from highline.results.base import load
from highline.results.comparison import Comparison, Concentration
from highline.results.curves import Prediction, Simulation
from highline.results.fluctuations import Fluctuations
from highline.results.frontier import Frontier
from highline.results.phase_diagram import PhaseDiagram
from highline.results.power_laws import PowerLawFit
from highline.results.tuning import OptimalSchedule, Tuning
from highline.simulator.simulate import simulate
from highline.version import __version__

__all__ = [
    "BCOS",
    "DANA",
    "AdaGrad",
    "AdaGradNorm",
    "Adam",
    "Armijo",
    "Asymptotics",
    "Averaged",
    "Clipped",
    "Comparison",
    "Concentration",
    "Constant",
    "Cosine",
    "DAdaptation",
    "Density",
    "DivergenceWarning",
    "DoG",
    "Eigenvalues",
    "Fluctuations",
    "Frontier",
    "Implicit",
    "Isotropic",
    "LeastSquares",
    "LineSearch",
    "Linear",
    "Logistic",
    "Loss",
    "MarchenkoPastur",
    "Moments",
    "Momentum",
    "Normalised",
    "OptimalSchedule",
    "PhaseDiagram",
    "PhaseRetrieval",
    "Polyak",
    "PowerLaw",
    "PowerLawFit",
    "Prediction",
    "Problem",
    "Quantities",
    "RMSprop",
    "RMSpropNorm",
    "Resolvent",
    "Rule",
    "Sample",
    "Scaled",
    "Schedule",
    "ScheduleFree",
    "SignSGD",
    "Simulation",
    "SolverError",
    "StochasticPolyak",
    "Tuning",
    "ValidityWarning",
    "WarmupStableDecay",
    "WeightDecay",
    "__version__",
    "asymptotics",
    "compare",
    "compute_optimal",
    "concentration",
    "fit_power_law",
    "fluctuations",
    "load",
    "minibatch",
    "optim",
    "optimal_schedule",
    "phase_diagram",
    "predict",
    "simulate",
    "tune",
]
