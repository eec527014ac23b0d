import arviz
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from epiloom.inference.curvature import Normal, peak_of
from epiloom.inference.diagnostics import ess_and_rhat
from epiloom.inference.mixtures import fitted


def banana(random, count):
    wide = random.standard_normal(count)
    return np.column_stack([wide, wide**2 / 2 + 0.3 * random.standard_normal(count)])


def test_a_bent_mixture_draws_from_its_own_density():
    random = np.random.default_rng(0)
    proposal = fitted(random, banana(random, 500))
    assert proposal.bend
    x, y = (points := proposal.draw(random, 100_000)).T
    weights = (
        stats.norm.pdf(x) * stats.norm.pdf(y, x**2 / 2, 0.3) / np.exp(proposal.log_density(points))
    )
    assert weights.mean() == pytest.approx(1, abs=0.01)
    assert weights @ y / len(y) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("stride", [0.15, 0.6, 1])
def test_a_move_is_reversible_under_its_mixture(stride):
    random = np.random.default_rng(1)
    proposal = fitted(random, np.vstack([banana(random, 400), 3 + 0.2 * banana(random, 200)]))
    before = proposal.draw(random, 100_000)
    after = proposal.moved(random, before, np.full(len(before), stride))
    for score in (lambda x: x[:, 0], lambda x: x[:, 1], proposal.log_density):
        assert stats.wilcoxon(score(after) - score(before)).pvalue > 1e-3


@settings(max_examples=30)
@given(size=st.integers(1, 9), count=st.integers(1, 300), scale=st.floats(1e-7, 10))
def test_any_draws_however_few_or_flat_give_a_proper_proposal(size, count, scale):
    random = np.random.default_rng(count)
    draws = scale * random.standard_normal((count, 1)) ** np.arange(1, size + 1).clip(max=3)
    proposal = fitted(random, draws)
    points = proposal.draw(random, 20)
    assert np.isfinite(proposal.log_density(np.vstack([draws, points]))).all()


@settings(max_examples=20)
@given(size=st.integers(1, 6), seed=st.integers(0, 99))
def test_the_curvature_of_any_normal_law_is_found_from_a_poor_guess(size, seed):
    random = np.random.default_rng(seed)
    root = np.linalg.qr(random.standard_normal((size, size)))[0] * 10 ** random.uniform(-4, 0, size)

    def heights(points):
        return -np.square(np.linalg.solve(root, points.T)).sum(axis=0) / 2

    peak = peak_of(heights, Normal(np.zeros(size), 0.1 * np.eye(size)), 0.2, 0.05)
    np.testing.assert_allclose(np.linalg.svd(np.linalg.solve(root, peak.law.root))[1], 1, 1e-3)
    assert peak.is_settled


@pytest.mark.parametrize(("memory", "offset"), [(0, 0), (0.9, 0), (0.5, 1)])
def test_effective_sample_size_and_rhat_agree_with_arviz(memory, offset):
    draws = np.random.default_rng(0).standard_normal((4, 1000))
    for index in range(1, 1000):
        draws[:, index] += memory * draws[:, index - 1]
    draws[0] += offset
    (ess,), (rhat,) = ess_and_rhat(np.exp(draws)[..., None])
    assert ess == pytest.approx(arviz.ess(np.exp(draws)), rel=0.3 if offset else 0.03)
    assert rhat == pytest.approx(arviz.rhat(np.exp(draws)), abs=1e-6)


def test_a_flat_direction_is_found_however_many_coordinates_share_it():
    def heights(points):
        return -50 * np.square(points - points.mean(axis=1, keepdims=True)).sum(axis=1)

    assert peak_of(heights, Normal(np.zeros(12), 0.1 * np.eye(12)), 0.2, 0.05).flat.all()
