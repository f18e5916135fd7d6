"""Reading an optimiser and a scheduler of PyTorch's, without importing it."""

import copy
import reprlib
import warnings
from typing import Any

import numpy as np

from highline.algorithms.rules.timetable import LONGEST_TABLE
from highline.algorithms.updates.optim import SGD, Adagrad, Adam, AdamW, Optimiser, RMSprop
from highline.base import checks

_KINDS = {kind.__name__: kind for kind in (SGD, Adam, AdamW, RMSprop, Adagrad)}
# These change how PyTorch computes a step, and not the step.
_HARMLESS = {"foreach", "fused", "capturable", "differentiable"}
# OneCycleLR and CyclicLR add these to an optimiser's defaults.
_HARMLESS |= {"max_momentum", "base_momentum"}


def from_torch(
    optimizer: Any, scheduler: Any = None, *, iterations: int, step_every: int = 1
) -> Optimiser:
    """The optimiser of `optim` that takes the same steps as PyTorch's. Neither object is changed.

    Its `lr` is the highest rate of the run, and its `schedule` has a factor for each step.

    Args:
        optimizer: A fresh `torch.optim.SGD`, `Adam`, `AdamW`, `RMSprop` or `Adagrad`.
        scheduler: Any scheduler of that optimiser that reads no metric. It may vary the momentum.
        iterations: How many steps the run takes.
        step_every: The scheduler is stepped after this many, such as the batches of an epoch.

    Raises:
        ValueError: An option has no equal here, or the parameter groups differ in their settings.
    """
    steps = checks.integer("iterations", iterations, at_most=LONGEST_TABLE)
    every, name = checks.integer("step_every", step_every), type(optimizer).__name__
    if not (name in _KINDS and type(optimizer).__module__.startswith("torch.optim")):
        raise TypeError(
            f"optimizer must be one of torch.optim's {', '.join(_KINDS)}, but got {name}; write "
            "any other as a highline.Update"
        )
    if any(state and state.get("step", 1) for state in optimizer.state.values()):
        raise ValueError(f"this {name} has already taken steps, and remembers them; pass a new one")
    history = _history(optimizer, scheduler, -(-steps // every))
    found = {key: _per_step(history, key, min(every, steps), steps) for key in history[0]}

    kind = AdamW if found.pop("decoupled_weight_decay", False) else _KINDS[name]
    for key in found.keys() - {"lr", "momentum", "beta1"}:
        if np.ndim(found[key]):
            raise ValueError(f"the scheduler varies {key}, but only lr and the momentum may vary")
    if np.ndim(shares := found.get("momentum", 0)) and not shares.all():
        raise ValueError(
            "the momentum touches 0, where PyTorch skips its buffer; keep base_momentum above 0"
        )
    if "beta1" in found:
        found["betas"] = found.pop("beta1"), found.pop("beta2")
    for key in sorted(found.keys() - kind.__dataclass_fields__.keys()):
        if value := found.pop(key):
            raise ValueError(f"{key}={value!r} has no equal in optim.{name}")
    if np.ndim(rates := found["lr"]):
        # A formula that ends at 0 may round to slightly less.
        found |= {"lr": rates.max(), "schedule": np.maximum(rates, 0.0) / rates.max()}
    return kind(**found)


def _history(optimizer: Any, scheduler: Any, count: int) -> list[dict[str, Any]]:
    """The settings before each of the scheduler's first steps."""
    if scheduler is None:
        return [_settings(optimizer)]
    if any(cls.__name__ == "ReduceLROnPlateau" for cls in type(scheduler).__mro__):
        raise ValueError("ReduceLROnPlateau reads a metric, so its rates are not known in advance")
    if getattr(scheduler, "optimizer", None) is not optimizer:
        raise ValueError(
            f"scheduler must be a scheduler of this optimizer, but got {reprlib.repr(scheduler)}"
        )
    # The copy shares the weights, which may be large.
    groups = scheduler.optimizer.param_groups
    weights = {id(each): each for group in groups for each in group["params"]}
    scheduler = copy.deepcopy(scheduler, weights)
    history = [_settings(scheduler.optimizer)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".*optimizer\.step\(\)")  # We never call it.
        for _ in range(count - 1):
            scheduler.step()
            history.append(_settings(scheduler.optimizer))
    return history


def _settings(optimizer: Any) -> dict[str, Any]:
    first, *others = (
        {key: checks.plain(group[key]) for key in optimizer.defaults.keys() - _HARMLESS}
        for group in optimizer.param_groups
    )
    if differing := {key for group in others for key in group if group[key] != first[key]}:
        raise ValueError(
            f"the parameter groups differ in {' and '.join(sorted(differing))}, but all the "
            "weights must share their settings"
        )
    if "betas" in first:
        first["beta1"], first["beta2"] = first.pop("betas")
    return first


def _per_step(history: list[dict[str, Any]], key: str, every: int, steps: int) -> Any:
    """One value if it never changes, and otherwise one for each step."""
    values = [settings[key] for settings in history]
    return values[0] if len(set(values)) == 1 else np.repeat(values, every)[:steps]
