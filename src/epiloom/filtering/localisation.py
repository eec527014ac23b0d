"""Drops an ensemble's chance correlations between blocks, and keeps those that all blocks share.

The members' deviations are split in two. What moves many blocks together, such as a shared latent
or strong coupling, is well estimated and is kept whole. The rest is tapered with distance.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from epiloom.numerics.roots import lower_root, whitened
from epiloom.numerics.stand_in import root
from epiloom.state_space import SHARED

_SPENT = 1e-9  # of a variance, once the rest has been found to be common


class Areas(NamedTuple):
    """Entries are those of the flattened observation and then of the flattened state."""

    closeness: np.ndarray  # between blocks
    blocks: np.ndarray  # by entry
    shared: np.ndarray  # the entries that have no block

    @classmethod
    def of(cls, blocks: np.ndarray, distances: ArrayLike | None, radius: float | None) -> "Areas":
        closeness = np.eye(max(blocks.max(), 0) + 1)
        if radius:  # Wendland's function, which keeps a covariance semi-definite
            way = np.minimum(np.asarray(distances) / radius, 1)
            closeness = (1 - way) ** 4 * (1 + 4 * way)
        return cls(closeness, blocks, np.flatnonzero(blocks == SHARED))

    def dropped(self, entries: slice, values: int) -> Array:
        """How much to drop of the local covariance of some entries with each observed value."""
        rows, columns = self.blocks[entries, None], self.blocks[:values]
        return jnp.where(
            (rows == SHARED) | (columns == SHARED), 1, 1 - self.closeness[rows, columns]
        )


def _standardised(rows: Array, floor: float = 0.0) -> Array:
    """Members run along the last dimension."""
    squares = jnp.square(rows).sum(axis=-1, keepdims=True) + floor
    return rows * jnp.where(squares > 1e-200, lax.rsqrt(jnp.where(squares > 1e-200, squares, 1)), 0)


def _common_mode(by_block: Array) -> tuple[Array, Array]:
    """The direction, among members, in which blocks move together; and how much of it to take out.

    If blocks are equally correlated, the rest of them is then uncorrelated.
    """
    scaled = _standardised(by_block, _SPENT)
    together, apart = scaled.sum(axis=0), jnp.square(scaled).sum()
    excess, pairs = together @ together - apart, jnp.maximum(apart - 1, _SPENT)
    share = jnp.clip(excess * apart / (pairs * (excess + apart) + _SPENT), 0, 1) * (apart > 1.5)
    return _standardised(together), 1 - root(1 - share)


def local_part(areas: Areas, deviations: Array, sizes: list[int], values: int) -> Array:
    """The first `values` columns of the deviations, less what they owe to anything common.

    Columns come in arrays of these sizes, each of which may have a common mode.
    """
    scaled, count = _standardised(deviations.T), len(sizes)
    known = scaled[areas.shared]
    if len(areas.shared):
        known = whitened(lower_root(known.T), known)
    arrays = np.repeat(np.arange(count), sizes)
    blocks = jnp.where(areas.blocks == SHARED, len(areas.closeness), areas.blocks)
    sums = jnp.zeros((count, len(areas.closeness), len(deviations)))
    sums = sums.at[arrays, blocks].add(scaled, mode="drop")

    # With the modes so far taken out in turn, a row x becomes x - x @ probes.T @ parts.
    def take_out(found: tuple[Array, Array], array: tuple[Array, Array]) -> tuple[Any, None]:
        (probes, parts), (index, own) = found, array
        own = _standardised(own)
        mode, share = _common_mode(own - own @ probes.T @ parts)
        probe = mode - parts @ mode @ probes
        return (probes.at[index].set(probe), parts.at[index].set(share * mode)), None

    first = jnp.vstack([jnp.zeros((count, len(deviations))), known])
    (probes, parts), _ = lax.scan(take_out, (first, first), (jnp.arange(count), sums))
    part = deviations[:, :values]
    part -= parts.T @ (probes @ part)
    return part - probes.T @ (parts @ part)  # a covariance has the residual on both of its sides
