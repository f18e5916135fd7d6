"""Optimisers and samplers on a finite data set, and exact predictions of the affine ones."""

from highline.minibatch.descent import optimise
from highline.minibatch.exact import predict
from highline.minibatch.implicit import Implicit
from highline.minibatch.objectives import LeastSquares, Logistic, Objective
from highline.minibatch.optimisers import BCOS, SGD, SSA2, Balanced, HeavyBall, IMEXAdam
from highline.minibatch.results import Chains, Optimisation, Prediction
from highline.minibatch.samplers import MHBT, RSGLD, SGLD
from highline.minibatch.sampling import sample
from highline.minibatch.targets import GaussianStream

__all__ = [
    "BCOS",
    "MHBT",
    "RSGLD",
    "SGD",
    "SGLD",
    "SSA2",
    "Balanced",
    "Chains",
    "GaussianStream",
    "HeavyBall",
    "IMEXAdam",
    "Implicit",
    "LeastSquares",
    "Logistic",
    "Objective",
    "Optimisation",
    "Prediction",
    "optimise",
    "predict",
    "sample",
]
