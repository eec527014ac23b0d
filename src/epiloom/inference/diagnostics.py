"""Effective sample sizes and R-hat of ranks, as Vehtari and others (2021) advise."""

import numpy as np
from scipy.special import ndtri

GOOD_RHAT = 1.015  # below which chains may stop


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    def of_column(values: np.ndarray) -> np.ndarray:
        _, places, copies = np.unique(values, return_inverse=True, return_counts=True)
        ranks = np.cumsum(copies) - (copies - 1) / 2
        return ndtri((ranks[places] - 3 / 8) / (len(values) + 1 / 4))

    return np.apply_along_axis(of_column, 0, draws.reshape(-1, draws.shape[2])).reshape(draws.shape)


def _halves(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _ess(draws: np.ndarray) -> np.ndarray:
    from numpyro.diagnostics import effective_sample_size  # it takes half a second to load

    with np.errstate(all="ignore"):
        ess = effective_sample_size(draws)
    most = (total := draws.shape[0] * draws.shape[1]) * np.log10(total)
    return np.where(np.isnan(ess), 1, np.where(ess > 0, np.minimum(ess, most), most))


def ess_and_rhat(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column of draws shaped (chain, draw, column). One that never moves has 1 and inf."""
    from numpyro.diagnostics import gelman_rubin

    if not draws.shape[2]:
        return np.zeros(0), np.zeros(0)
    split = _halves(draws)
    bulk, tails = map(_normal_scores, (split, np.abs(split - np.median(split, axis=(0, 1)))))
    with np.errstate(all="ignore"):
        rhat = np.maximum(gelman_rubin(bulk), gelman_rubin(tails))
    return _ess(bulk), np.where(np.isnan(rhat), np.inf, rhat)


def least_ess_and_most_rhat(draws: np.ndarray) -> tuple[float, float]:
    """Over all columns, to tell when chains may stop."""
    ess, rhat = ess_and_rhat(draws)
    if len(ess):  # a long rest far out in a tail hardly shows in ranks, but it spoils an sd
        ess = np.minimum(ess, 2 * _ess(np.square(_halves(draws) - draws.mean(axis=(0, 1)))))
    return ess.min(initial=np.inf), rhat.max(initial=0)
