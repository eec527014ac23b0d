"""Effective sample sizes and R-hat of ranks, as Vehtari and others (2021) advise."""

import numpy as np
from scipy.special import ndtri


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    def of_column(values: np.ndarray) -> np.ndarray:
        _, places, copies = np.unique(values, return_inverse=True, return_counts=True)
        ranks = np.cumsum(copies) - (copies - 1) / 2
        return ndtri((ranks[places] - 3 / 8) / (len(values) + 1 / 4))

    return np.apply_along_axis(of_column, 0, draws.reshape(-1, draws.shape[2])).reshape(draws.shape)


def ess_and_rhat(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column of draws shaped (chain, draw, column). One that never moves has 1 and inf."""
    from numpyro import diagnostics  # it takes half a second to load

    half = draws.shape[1] // 2
    split = np.concatenate([draws[:, :half], draws[:, -half:]])
    bulk, tails = map(_normal_scores, (split, np.abs(split - np.median(split, axis=(0, 1)))))
    with np.errstate(all="ignore"):
        ess = diagnostics.effective_sample_size(bulk)
        rhat = np.maximum(diagnostics.gelman_rubin(bulk), diagnostics.gelman_rubin(tails))
    most = (total := bulk.shape[0] * half) * np.log10(total)
    ess = np.where(np.isnan(ess), 1, np.where(ess > 0, np.minimum(ess, most), most))
    return ess, np.where(np.isnan(rhat), np.inf, rhat)
