"""Two forecasts from training logs that share no code with the library."""

import numba
import numpy as np
from scipy.optimize import least_squares

# The Multi-Power Law sums over each change of the rate. Here the rate changes once in this stride.
STRIDE = 25


@numba.njit(cache=True)
def stepwise_losses(rates, weight_decay, L0, A, kappa, s, nu, b, g, q, c):
    """The model's loss before each step and after the last: the midpoint rule, on 800 nodes."""
    width = 0.05
    eigenvalues = np.exp(-width * (np.arange(800) + 0.5))
    modes, noise = A * eigenvalues**kappa * width, eigenvalues**b * width
    losses, norm = np.full(len(rates) + 1, L0 + modes.sum()), 1.0
    for k, rate in enumerate(rates):
        change = c * rate**2 - 2 * weight_decay * rate * norm
        effective = rate / np.sqrt(norm + change / 2)
        z = 2 * s * effective * eigenvalues
        halfway = modes - z / 2 * (modes - noise * effective**q * (nu + g * modes.sum()))
        modes -= z * (halfway - noise * effective**q * (nu + g * halfway.sum()))
        norm += change
        losses[k + 1] = L0 + modes.sum()
    return losses


def multi_power_law(logs, first_step):
    """Fit the law of Luo et al. (arXiv 2503.12811) to tables, and return its errors on a table.

    With S the sum of the rates so far, and S_k their sum from step k on, the loss is

        L₀ + A·S^(−α) − B·Σ_k (η_{k−1} − η_k)·(1 − (1 + C·η_k^(−γ)·S_k)^(−β)).

    The paper leaves the warm-up out of the last sum. On the public logs, either choice may be the
    better one, so both are fitted, and two functions are returned.
    """
    peak, low = max(log.lr.max() for log in logs), min(log.loss.min() for log in logs)

    def prepared(log, with_warmup):
        middles = np.arange(STRIDE / 2, log.step.max() + STRIDE, STRIDE)
        rates = np.interp(middles, np.r_[0, log.step], np.r_[0, log.lr]) / peak
        sums = np.r_[0, np.cumsum(rates)] * STRIDE
        kept = log[log.loss.notna() & (log.step >= first_step)]
        now = np.interp(kept.step, np.arange(len(sums)) * STRIDE, sums)
        (k,) = np.nonzero(np.diff(rates) if with_warmup else np.diff(rates) < 0)
        since = np.maximum(now[:, None] - sums[k + 1], 0)
        return now, since, np.maximum(rates[k + 1], 1e-7), rates[k] - rates[k + 1], kept.loss.values

    def losses(x, now, since, rates, drops, _):
        floor, log_a, alpha, log_b, log_c, beta, gamma = x
        gains = 1 - (1 + np.exp(log_c) * rates**-gamma * since) ** -beta
        return floor + np.exp(log_a) * (now / 1e4) ** -alpha - np.exp(log_b) * gains @ drops

    def fitted(with_warmup):
        runs = [prepared(log, with_warmup) for log in logs]

        def misfit(x):
            return np.concatenate([np.log(np.abs(losses(x, *run)) / run[-1]) for run in runs])

        bounds = [0, -6, 0.05, -8, -14, 0.02, 0], [low, 3, 2, 4, 8, 3, 1.5]
        starts = [[low - 0.3, -1, 0.45, -2, log_c, 0.6, 0.65] for log_c in (-5, -2)]
        options = {"bounds": bounds, "loss": "huber", "f_scale": 1e-3, "max_nfev": 100}
        best = min((least_squares(misfit, x, **options) for x in starts), key=lambda r: r.cost)

        def errors(log):
            run = prepared(log, with_warmup)
            return np.abs(losses(best.x, *run) - run[-1])

        return errors

    return fitted(False), fitted(True)
