"""Immune history: which strains can infect whom, and how recovery and waning change the record."""

import ast
import functools

import numpy as np

from epiloom.model.axes import PRIME, primed
from epiloom.model.expressions import SHARE, Quantity
from epiloom.model.reader import Reader
from epiloom.model.strata import HISTORY, STRAIN, Strains
from epiloom.model.structure import Relabel
from epiloom.model.trees import built, summed

WANING = "history_waning"
NOVEL = "strains.novel"  # the place of that mask
_CELLS = (STRAIN, HISTORY)


class Histories:
    """The masks and relabellings that a record of past strains adds to flows.

    Attributes:
        remembered, novel: 1 in each cell (strain, history) where that history has, or lacks, it.
    """

    def __init__(self, strains: Strains, reader: Reader) -> None:
        self.strains, self.reader = strains, reader
        self._pasts = list(map(frozenset, strains.histories))
        self._has = np.array([[one in past for past in self._pasts] for one in strains.levels])
        self.remembered = reader.mask("strains.remembered", self._has, *_CELLS)
        self.novel = reader.mask(NOVEL, ~self._has, *_CELLS)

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
            self.reader.mask("strains.past", self._has, STRAIN + PRIME, HISTORY),
        )

    @property
    def susceptibility(self) -> ast.expr:
        """The product, over the strains in a history, of 1 - their protection against each."""
        protection, past = (quantity.place for quantity in self.protection)
        escape = built("log(1 - past * protection)", past=past, protection=protection)
        return built("exp(x)", x=summed(escape, [STRAIN + PRIME]))
