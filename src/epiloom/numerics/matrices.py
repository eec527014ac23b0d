"""Square matrices, dense or sparse, that give up one row or one column cheaply."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.numerics.batch import stored


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Pairs:
    """Where a sparse matrix has entries, sorted by row. With (i, j) it always has (j, i)."""

    rows: Any
    columns: Any
    starts: Any  # of each row, and then the end of the last
    mirror: Any  # where each entry's transpose is
    widest: int = field(metadata={"static": True})

    @classmethod
    def of(cls, rows: np.ndarray, columns: np.ndarray, size: int) -> "Pairs":
        order = np.argsort(rows.astype(np.int64) * size + columns)
        rows, columns = rows[order].astype(np.int32), columns[order].astype(np.int32)
        starts = np.searchsorted(rows, np.arange(size + 1)).astype(np.int32)
        mirror = np.argsort(columns, kind="stable").astype(np.int32)
        return cls(rows, columns, starts, mirror, int(np.diff(starts).max()))

    def times(self, entries: Any, vectors: Any) -> Array:
        """The product with an array, along its first dimension."""
        terms = scaled(entries, stored(jnp.asarray(vectors, float))[self.columns])
        return jax.ops.segment_sum(terms, self.rows, len(self.starts) - 1, indices_are_sorted=True)


def scaled(weights: Any, vectors: Any) -> Any:
    """Each entry of an array's first dimension times its weight."""
    return weights.reshape(-1, *[1] * (vectors.ndim - 1)) * vectors


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Matrix:
    """The entries of a matrix and of its transpose: two-dimensional, or one for each of `pairs`."""

    entries: Any
    transposed: Any  # None if they are known to be the same
    pairs: Pairs | None = None

    @classmethod
    def of(cls, entries: Any, pairs: Pairs | None) -> "Matrix":
        transposed = entries[pairs.mirror] if pairs else entries.T
        if isinstance(transposed, np.ndarray):
            alike = np.array_equal(entries, transposed)
            transposed = None if alike else np.ascontiguousarray(transposed)
        return cls(entries, transposed, pairs)

    @property
    def T(self) -> "Matrix":
        if self.transposed is None:
            return self
        return Matrix(self.transposed, self.entries, self.pairs)

    def times(self, vectors: Array) -> Array:
        """The product with an array, along its first dimension."""
        if self.pairs:
            return self.pairs.times(self.entries, vectors)
        return jnp.tensordot(self.entries, vectors, 1)

    def row(self, index: Array) -> tuple[Array | None, Array]:
        """The columns of a row's entries, or None for all, and their values.

        A short sparse row is filled up with zeros on its diagonal.
        """
        if self.pairs is None:
            return None, lax.dynamic_index_in_dim(self.entries, index, keepdims=False)
        first, stop = lax.dynamic_slice_in_dim(self.pairs.starts, index, 2)
        places = first + jnp.arange(self.pairs.widest, dtype=jnp.int32)
        columns, values = (
            jnp.take(x, places, mode="clip") for x in (self.pairs.columns, self.entries)
        )
        return jnp.where(places < stop, columns, index), jnp.where(places < stop, values, 0)
