"""Immune history: which strains can infect whom, and how recovery and waning change the record."""

import ast
import functools

import numpy as np

from epiloom.model.axes import PRIME, primed
from epiloom.model.expressions import NON_NEGATIVE, SHARE, Quantity
from epiloom.model.fields import Block
from epiloom.model.reader import Reader
from epiloom.model.strata import HISTORY, STRAIN, Strains
from epiloom.model.structure import Relabel
from epiloom.model.trees import built, summed

WANING = "history_waning"
_CELLS = (STRAIN, HISTORY)


class Histories:
    """Attributes:
    remembered, novel: 1 in each cell (strain, history) where that history has, or lacks, it.
    """

    def __init__(self, strains: Strains, reader: Reader) -> None:
        self.strains, self.reader = strains, reader
        self._pasts = list(map(frozenset, strains.histories))
        self._has = np.array([[one in past for past in self._pasts] for one in strains.levels])
        self.remembered = self._table("remembered", self._has, _CELLS)
        self.novel = self._table("novel", ~self._has, _CELLS)

    def _table(self, name: str, flags: np.ndarray, axes: tuple[str, ...]) -> Quantity:
        return self.reader.quantity(f"strains.{name}", Block(flags), axes, NON_NEGATIVE)

    def _relabel(self, changed: list[frozenset[str]]) -> Relabel:
        return Relabel(HISTORY, _CELLS, tuple(map(self._pasts.index, changed)))

    @property
    def recovery(self) -> Relabel:
        full = self.strains.memory == "full"
        pairs = [(one, past) for one in self.strains.levels for past in self._pasts]
        return self._relabel([frozenset([one, *(past if full else ())]) for one, past in pairs])

    @property
    def forgetting(self) -> Relabel:
        return self._relabel([past - {one} for one in self.strains.levels for past in self._pasts])

    @functools.cached_property
    def protection(self) -> tuple[Quantity, Quantity]:
        """What `susceptibility` reads."""
        given = self.strains.cross_immunity
        value = given if self.strains.is_partial else float(given == "complete")
        place, square = "strains.cross_immunity", primed([STRAIN, STRAIN])
        return (
            self.reader.changing_quantity(place, value, square, SHARE),
            self._table("past", self._has, (STRAIN + PRIME, HISTORY)),
        )

    @property
    def susceptibility(self) -> ast.expr:
        """The product, over the strains in a history, of 1 - their protection against each."""
        protection, past = (quantity.place for quantity in self.protection)
        escape = built("log(1 - past * protection)", past=past, protection=protection)
        return built("exp(x)", x=summed(escape, [STRAIN + PRIME]))
