"""One self-contained HTML page of figures and tables."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

import jinja2
import pandas as pd
from matplotlib.figure import Figure


class Part(NamedTuple):
    """A section of the page."""

    heading: str
    note: str = ""
    figure: Figure | None = None
    table: pd.DataFrame | None = None
    svg: str = ""  # markup, whose own text is escaped already


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return base64.b64encode(buffer.getvalue()).decode()


def _cell(value: object) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value)


def render(
    title: str, facts: Sequence[str], warnings: Sequence[str], parts: Sequence[Part], lead: str = ""
) -> str:
    """The page's HTML. All text is escaped."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    environment.filters.update(png=_png, cell=_cell)
    template = environment.get_template("page.html")
    return template.render(title=title, lead=lead, facts=facts, warnings=warnings, parts=parts)
