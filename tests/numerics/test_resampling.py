import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from epiloom.numerics.resampling import pooled, running_total, summed, systematic

COUNT = 12
resample = jax.jit(lambda u, weights: systematic(u, running_total(weights)))
weight_lists = st.lists(st.just(0.0) | st.floats(1e-30, 1), min_size=COUNT, max_size=COUNT)


@given(weights=weight_lists.filter(any).map(np.array), u=st.floats(2.0**-53, 1 - 2.0**-53))
def test_each_particle_has_its_share_of_children_rounded_up_or_down(weights, u):
    children = np.bincount(resample(u, weights), minlength=COUNT)
    assert len(children) == children.sum() == COUNT
    assert (np.abs(children - COUNT * weights / weights.sum()) < 1 + 1e-9).all()
    assert not children[weights == 0].any()


def test_it_agrees_with_the_textbook_search():
    weights = np.random.default_rng(0).exponential(size=1000) ** 3
    points = (np.arange(1000) + 0.37) / 1000
    expected = np.searchsorted(np.cumsum(weights) / weights.sum(), points)
    np.testing.assert_array_equal(resample(0.37, weights), expected)


@jax.jit
def by_parts(u, log_weights):
    reached, sums = pooled(*jax.vmap(summed)(log_weights.reshape(4, 3)))
    return sums, [systematic(u, reached, COUNT, first, 4) for first in (0, 4, 8)]


@given(weights=weight_lists.filter(any).map(np.array), u=st.floats(2.0**-53, 1 - 2.0**-53))
def test_weights_summed_in_parts_give_each_particle_its_share(weights, u):
    with np.errstate(divide="ignore"):
        (top, total, squares), parents = by_parts(u, np.log(weights))
    children = np.bincount(np.concatenate(parents), minlength=COUNT)
    assert (np.abs(children - COUNT * weights / weights.sum()) < 1 + 1e-9).all()
    assert not children[weights == 0].any()
    sums = [np.exp(top) * total, np.exp(2 * top) * squares]
    np.testing.assert_allclose(sums, [weights.sum(), weights @ weights], rtol=1e-12)
