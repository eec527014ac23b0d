"""One self-contained HTML page: an answer, whether to trust it, and then figures and tables."""

import base64
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jinja2
import pandas as pd

from epiloom.report.panels import Figure

MOST_ROWS = 2000


class Part(NamedTuple):
    """A section of the page."""

    heading: str
    note: str = ""
    figure: Figure | None = None
    table: pd.DataFrame | None = None
    lines: Sequence[str] = ()
    text: str = ""  # whose spaces are kept
    svg: str = ""  # markup, whose own text is escaped already


class Page(NamedTuple):
    """`trusted` is None for a verdict that is neither good nor bad."""

    answers: Sequence[str]
    verdict: str
    trusted: bool | None
    reasons: Sequence[str]
    parts: Iterable[Part]


def _cell(value: object) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else str(value)


def _html(page: Page, title: str | None, parts: Iterable[Part]) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    environment.filters.update(png=lambda x: base64.b64encode(x.png()).decode(), cell=_cell)
    template = environment.get_template("page.html")
    return template.render(title=title, page=page, parts=list(parts), most_rows=MOST_ROWS)


def whole(page: Page, title: str) -> str:
    """A document. All text is escaped."""
    return _html(page, title, page.parts)


def excerpt(page: Page) -> str:
    """For a notebook: the answer, the verdict and the first part."""
    return _html(page, None, itertools.islice(page.parts, 1))
