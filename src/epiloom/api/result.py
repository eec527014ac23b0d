"""What every result offers."""

import os
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import pandas as pd

from epiloom.data.files import as_path, write_text

if TYPE_CHECKING:  # Matplotlib takes a second to load, so only a plot or a page imports it
    from epiloom.report.page import Page
    from epiloom.report.panels import Figure


class Result(ABC):
    @abstractmethod
    def plot(self) -> "Figure":
        """Its main figure."""

    @abstractmethod
    def to_dataframe(self) -> pd.DataFrame:
        """Its main table."""

    @abstractmethod
    def _page(self) -> "Page": ...

    def report(self, path: str | os.PathLike[str], title: str | None = None) -> None:
        """Write one self-contained HTML page."""
        from epiloom.report.page import whole

        write_text(whole(self._page(), title or type(self).__name__), as_path("path", path))

    def _repr_html_(self) -> str:
        from epiloom.report.page import excerpt

        return excerpt(self._page())
