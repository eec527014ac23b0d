"""What one cell holds: its text, the label that it stands for, or its number."""

import functools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd

_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "."}
_GAPS = re.compile(r"[\s_\-\u2010-\u2015]+")
_PADDING = re.compile(r"(?<![\d.])0+(?=\d)")
_GROUPED = {
    decimal: re.compile(rf"[+-]?[1-9]\d{{0,2}}(({mark}\d\d)*{mark}\d{{3}})+(\{decimal}\d*)?")
    for decimal, mark in ((".", "[, ']"), (",", "[. ']"))
}
_SIGNS = str.maketrans("−\u2019\u00a0\u2009\u202f", "-'   ")
_TOTAL = re.compile(r"\b((sub)?totale?s?|sum|summe|(ins)?gesamt|overall)\b")
_UNGROUPED = {".": str.maketrans("", "", ", '"), ",": str.maketrans("", "", ". '")}
DECIMAL_MARKS = (".", ",")


def as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", cell.strip())
    if isinstance(cell, int):
        return str(cell)
    if isinstance(cell, pd.Period):
        return str(cell.end_time.date())
    # A column of whole numbers gains decimal points as soon as it has a gap.
    return "" if pd.isna(cell) is True else str(cell).removesuffix(".0")


def is_blank(text: str) -> bool:
    return text.lower() in _MISSING


@functools.lru_cache(maxsize=4096)
def folded(text: str) -> str:
    """The same for any letter case, and for any spaces, hyphens or underscores between words."""
    return _GAPS.sub(" ", unicodedata.normalize("NFKC", text).casefold())


def names_a_total(text: str) -> bool:
    return bool(_TOTAL.search(folded(text)))


def names_all(text: str) -> bool:
    """Whether it names a total, or is a label such as "All ages"."""
    return names_a_total(text) or bool(re.match(r"alle?\b", folded(text)))


def _unpadded(text: str) -> str:
    """A spreadsheet turns the code 06 into 6."""
    return _PADDING.sub("", folded(text))


def positions_among(labels: Sequence[str], texts: Iterable[str]) -> list[int]:
    """For each text, the label that it is or else the only one that it may be; otherwise -1."""

    @functools.cache
    def index(spelling: Callable[[str], str]) -> dict[str, int]:
        found: dict[str, int] = {}
        for position, label in enumerate(map(spelling, labels)):
            found[label] = -1 if label in found else position
        return found

    def position(text: str) -> int:
        found = (index(spelling).get(spelling(text)) for spelling in (str, folded, _unpadded))
        return next((x for x in found if x is not None), -1)

    return list(map(position, texts))


def as_number(cell: Any, decimal: str) -> float:
    """NaN unless it is a finite number, if text is written with this decimal mark."""
    if isinstance(cell, str) and not cell.isdecimal():
        cell = as_text(cell).translate(_SIGNS)
        if _GROUPED[decimal].fullmatch(cell):
            cell = cell.translate(_UNGROUPED[decimal])
        if (decimal == "," and "." in cell) or "_" in cell:
            return math.nan
        cell = cell.replace(decimal, ".")
    try:
        return number if math.isfinite(number := float(cell)) else math.nan
    except (TypeError, ValueError, OverflowError):
        return math.nan


def marks_of(cell: Any) -> list[str]:
    """The decimal marks with which it is a number."""
    return [mark for mark in DECIMAL_MARKS if not math.isnan(as_number(cell, mark))]
