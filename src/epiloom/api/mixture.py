"""`Mixture`: the fits of a model's variants, whose forecasts are pooled."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from epiloom.api.fit_result import Fit
from epiloom.api.inputs import Observed, in_its_place, observe, require_instance
from epiloom.api.result import Result
from epiloom.data.files import as_path
from epiloom.data.sources import Source
from epiloom.data.tables import Table
from epiloom.errors import InputError
from epiloom.inference.verdict import Verdict
from epiloom.model.model import Model

if TYPE_CHECKING:
    from epiloom.report.page import Page
    from epiloom.report.panels import Figure

ALONE = ""  # a model without variants is taken as its own only one


@dataclass(frozen=True, eq=False, repr=False)
class Mixture(Result):
    """Each variant's `Fit`, and its share of a forecast."""

    fits: Mapping[str, Fit]
    weights: Mapping[str, float]

    def __repr__(self) -> str:
        return "\n\n".join(
            f"Variant {name}, with the weight {self.weights[name]:.3g}\n{fit}"
            for name, fit in self.fits.items()
        )

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.verdict.doubts

    @property
    def verdict(self) -> Verdict:
        """Those of all the variants."""
        kinds = zip(*(dataclasses.astuple(fit.verdict) for fit in self.fits.values()), strict=True)
        named = (map(of_variant, self.fits, reasons) for reasons in kinds)
        return Verdict(*(tuple(itertools.chain(*reasons)) for reasons in named))

    @property
    def heaviest(self) -> str:
        return max(self.weights, key=self.weights.__getitem__)

    def to_dataframe(self) -> pd.DataFrame:
        """The parameters of each `variant`."""
        tables = {name: fit.parameters for name, fit in self.fits.items()}
        return pd.concat(tables, names=["variant"]).reset_index(0).reset_index(drop=True)

    def _page(self) -> "Page":
        from epiloom.api.pages.fits import fit_page

        return fit_page(self)

    def plot(self) -> "Figure":
        """That of the heaviest variant."""
        return heaviest_in(self).plot()

    def update(self, data: Source, **options: Any) -> "Mixture":
        """As `Fit.update`, for each variant."""
        fits = {name: fit.update(data, **options) for name, fit in self.fits.items()}
        return Mixture(fits, self.weights)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all the fits to one netCDF file that `load_fit` reads."""
        from epiloom.api.storage import save_fit

        save_fit(self, as_path("path", path))


def fits_in(place: str, given: Fit | Mixture) -> Mapping[str, Fit]:
    if isinstance(given, Mixture):
        return given.fits
    require_instance(place, given, Fit, "Pass the result of epiloom.fit or epiloom.load_fit.")
    return {ALONE: given}


def heaviest_in(given: Fit | Mixture) -> Fit:
    return given.fits[given.heaviest] if isinstance(given, Mixture) else given


def weights_in(given: Fit | Mixture | Model) -> Mapping[str, float]:
    return ({} if isinstance(given, Fit) else given.weights) or {ALONE: 1.0}


def of_variant(name: str, doubts: Iterable[str]) -> list[str]:
    return [f"Variant {name}: {doubt}" if name else doubt for doubt in doubts]


@contextmanager
def in_variant(name: str) -> Iterator[None]:
    """Says in which variant a fault lies."""
    try:
        yield
    except InputError as error:
        raise error.within(f"variant {name}" * bool(name), ", ") from None


def variants_of(model: Model) -> dict[str, Model]:
    model = in_its_place(model)
    return {name: model.variant(name) for name in model.variants} or {ALONE: model}


def observe_variants(model: Model, table: Table) -> dict[str, Observed]:
    observed = {}
    for name, variant in variants_of(model).items():
        with in_variant(name):
            observed[name] = observe(variant, table)
    return observed
