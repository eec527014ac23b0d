import jax
import jax.numpy as jnp
import numpy as np
import pytest

from epiloom.numerics.batch import in_one_loop, map_in_tiles


@pytest.mark.parametrize("count", [1, 64, 65, 1003])
def test_tiles_cover_every_member(count):
    like = {"pair": jnp.zeros((count, 2))}
    made = map_in_tiles(lambda i: {"pair": jnp.array([i, -i], float)}, like, scratch=10**6)
    np.testing.assert_array_equal(made["pair"], np.outer(np.arange(count), [1, -1]))


def test_sharing_a_loop_changes_neither_values_nor_gradients():
    x = np.array([-np.inf, -2.0, 0.0, np.nan, np.inf])
    np.testing.assert_array_equal(jax.jit(in_one_loop)((x, -x)), (x, -x))
    assert jax.grad(lambda x: sum(in_one_loop((x**2, 3 * x))))(2.0) == 7
