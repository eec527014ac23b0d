"""Columns of times, however they are spelt. A week or a month stands for its last day."""

import datetime
import functools
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import dateutil.parser
import epiweeks
import numpy as np

from epiloom.data.cells import as_number, folded, marks_of
from epiloom.data.clock import as_days
from epiloom.data.tables import Table

Kind = TypeVar("Kind", bound=Table)

_DAYS_IN = {"days": 1, "weeks": 7, "years": 365.25}
_WEEK_SYSTEMS = {"iso_weeks": "iso", "mmwr_weeks": "cdc"}
_MEANINGS = {
    "day_first": "dates with the day first",
    "month_first": "dates with the month first",
    "year_first": "dates with the year first",
    "iso_weeks": "ISO weeks, each dated by its Sunday",
    "mmwr_weeks": "MMWR weeks, each dated by its Saturday",
    "months": "months, each dated by its last day",
    "excel": "a spreadsheet's serial dates",
    "days": "numbers of days",
    "weeks": "numbers of weeks, which are 7 days each",
    "years": "numbers of years, which are 365.25 days each",
}
_EXCEL_ZERO, _FIRST_SERIAL = as_days("", datetime.date(1899, 12, 30), dated=True), 61
_UNSTATED = datetime.datetime(4, 12, 31)  # dateutil takes from this whatever a cell lacks

_ISO = re.compile(r"(\d{4}-\d\d-\d\d|\d{4}-W\d\d-\d)([T ]\d\d:.*)?")
_THREE_NUMBERS = re.compile(r"(?<![\d:])(\d+)[-/. ]+(\d\d?)[-/. ]+(\d+)(?![\d:])")
_WORDS = re.compile(r"\d+|[^\W\d_]+")
_WEEK = re.compile(r"\D*(?:(?P<year>\d{4})\D*(?P<week>\d\d?)|(?P<w>\d\d?)\D+(?P<y>\d{4}))")
_WEEKLY_NAME = re.compile(r"week|woche|semana|semaine|settimana|\bk?w\b|mmwr")
_MMWR_NAME = re.compile(r"mmwr|\bcdc|epiweek")
_FIRST_DAY_NAME = re.compile(r"week ?(commenc|begin|start)|(start|beginning) of week|^w/c$")
_FOOTNOTE_MARK = re.compile(r"\s*([*†‡¹²³]+|\([^\d)]*\))$")


def _calendar_date(text: str, order: str) -> datetime.date:
    has_a_day = len(_WORDS.findall(text)) > 2 or bool(re.fullmatch(r"\d{8}", text))
    is_a_range = len(_THREE_NUMBERS.findall(text)) > 1 or re.search(r"\s[-\u2013]\s", text)
    if has_a_day == (order == "months") or is_a_range or re.fullmatch(r"\d{1,7}", text):
        raise ValueError
    year_first = order == "year_first" or bool(re.match(r"\D*\d{4}", text))
    day_first = order == "day_first" and not year_first
    found = dateutil.parser.parse(
        text, default=_UNSTATED, dayfirst=day_first, yearfirst=year_first, ignoretz=True
    )
    # To dateutil an order is only a hint, which it sets aside without a word.
    if numbers := _THREE_NUMBERS.search(text):
        month, day = (2, 3) if year_first else (2, 1) if day_first else (1, 2)
        if (found.month, found.day) != (int(numbers[month]), int(numbers[day])):
            raise ValueError
    if found.year < 1000:
        raise ValueError
    return found.date()


def _end_of_week(text: str, system: str) -> datetime.date:
    if not (parts := _WEEK.fullmatch(text)):
        raise ValueError
    year, week = int(parts["year"] or parts["y"]), int(parts["week"] or parts["w"])
    return epiweeks.Week(year, week, system).enddate()


@functools.lru_cache(maxsize=50_000)
def _date_in(text: str, form: str) -> float:
    """Days since 1970, or NaN. A time of day and a zone are ignored."""
    text = _FOOTNOTE_MARK.sub("", text[:60])
    text = re.sub(r"(?<=\d{4}):(?=\d\d:)", " ", text)  # as SAS joins a date to its time
    try:
        if iso := _ISO.fullmatch(text):
            date = datetime.date.fromisoformat(iso[1])
        elif form == "excel":
            serial = math.floor(as_number(text, "."))
            return serial + _EXCEL_ZERO if _FIRST_SERIAL <= serial < 1e6 else math.nan
        elif form in _WEEK_SYSTEMS:
            date = _end_of_week(text, _WEEK_SYSTEMS[form])
        else:
            date = _calendar_date(text, form)
    except (ValueError, ArithmeticError):
        return math.nan
    return as_days("", date, dated=True)


def is_date(text: str) -> bool:
    forms = ("day_first", "month_first", "iso_weeks", "mmwr_weeks")
    return not all(math.isnan(_date_in(text, form)) for form in forms)


def _dates_in(texts: Sequence[str], form: str) -> np.ndarray:
    return np.array([_date_in(text, form) for text in texts])


def _choose(table: Table, column: str, text: str, problem: str, *forms: str) -> None:
    """Refuse a cell that only `time_format` can settle."""
    choices = " or ".join(f'"{form}"' for form in forms)
    advice = table.advice(f"time_format = {choices}", "Write dates as 2025-01-31.")
    table.refuse(column, table.text(column) == text, f"{problem}. {advice}")


def _week_system(table: Table, column: str, example: str) -> str:
    if _MMWR_NAME.search(name := folded(column)):
        return "mmwr_weeks"
    if not (re.search(r"\biso", name) or re.fullmatch(r"\d{4}-?W\d\d", example, re.IGNORECASE)):
        problem = "a week that ends on Sunday by ISO's count, and on Saturday by MMWR's"
        _choose(table, column, example, problem, *_WEEK_SYSTEMS)
    return "iso_weeks"


def _format_of_numbers(table: Table, column: str, numbers: Sequence[str]) -> str:
    name, example = folded(column), numbers[0]
    if all(re.fullmatch(r"(1[89]|20)\d{6}", text) for text in numbers):
        return "year_first"
    point = r"\.?" if _WEEKLY_NAME.search(name) else ""
    if all(re.fullmatch(rf"(19|20)\d\d{point}[0-5]\d", text) for text in numbers):
        return _week_system(table, column, example)
    if re.search(r"\bdays?\b", name):
        return "days"
    is_serial = 20_000 < as_number(example, ".") < 60_000 and re.search("dat[aeu]|week", name)
    if name == "date" or is_serial:
        _choose(table, column, example, "which is a number and not a date", "excel", "days")
    if _WEEKLY_NAME.search(name):
        problem = "but time is in days. Add a column of the year, unless weeks never begin again"
        _choose(table, column, example, problem, "weeks")
    if re.search("year|month", name):
        _choose(table, column, example, "but time is in days", "years", "days")
    return "days"


def _format_of_dates(table: Table, column: str, texts: Sequence[str]) -> str:
    forms = ["day_first", "month_first"]
    if not any(map(_ISO.fullmatch, texts)):
        forms += [*["months"] * (not _WEEKLY_NAME.search(folded(column))), *_WEEK_SYSTEMS]
    readings = {form: _dates_in(texts, form) for form in forms}
    counts = {form: np.isfinite(days).sum() for form, days in readings.items()}
    best = max(counts, key=counts.__getitem__)
    read = np.isfinite(readings[best])
    example = texts[read.argmax()]
    if best in _WEEK_SYSTEMS:
        return _week_system(table, column, example)
    if best == "day_first" and counts[best] == counts["month_first"]:
        for row in np.flatnonzero(read & (readings[best] != readings["month_first"]))[:1]:
            problem = "and no row shows whether the day or the month comes first"
            _choose(table, column, texts[row], problem, best, "month_first")
        return (
            "year_first" if all(re.match(r"\d{4}", x) for x in np.compress(read, texts)) else best
        )
    if best != "months" and read.any():
        # 24-01-31 and 24-02-07 are dates a week apart, or else in 2031 and 2007.
        other = _dates_in(texts, "year_first")[read]
        if np.ptp(other) < np.ptp(readings[best][read]):
            _choose(table, column, example, "whose year may come first", "year_first", best)
    return best


def _format_of(table: Table, column: str) -> str:
    texts = [text for text in table.distinct(column)[1] if re.search(r"\d", text)]
    if all(map(_ISO.fullmatch, texts)) and texts:
        return "year_first"
    numbers = [text for text in texts if text.isdecimal() or marks_of(text)]
    if 2 * len(numbers) > len(texts):
        return _format_of_numbers(table, column, numbers)
    return _format_of_dates(table, column, texts) if texts else "year_first"


def _require_unswapped(table: Table, column: str, texts: Sequence[str], days: np.ndarray) -> None:
    """A spreadsheet that expects the other order turns 03/04 round, and leaves 13/04 as text."""
    typed = np.array([bool(_ISO.fullmatch(text)) for text in texts], bool)
    left = np.array([bool(re.match(r"\d\d?[-/. ]", text)) for text in texts], bool)
    if typed.any() and left.any() and np.isfinite(days[typed | left]).all():
        dates = days[typed | left].astype("datetime64[D]")
        is_early = (dates - dates.astype("datetime64[M]")).astype(int) < 12
        table.refuse(
            column,
            (table.text(column) == texts[int(left.argmax())])
            & (is_early == typed[typed | left]).all(),
            "but dates up to the 12th are spelt otherwise, so a spreadsheet may have swapped "
            "their days and months. Check those, and spell all alike.",
        )


def _require_weeks_that_go_on(
    table: Table, column: str, texts: Sequence[str], weeks: np.ndarray
) -> None:
    """`weeks` are those of the `texts`, in the order in which they first come."""
    (turns,) = np.nonzero(abs(np.diff(weeks)) > 49)
    if turns.size and np.nanmax(weeks) <= 53:
        problem = "so the weeks begin again with the year. Add a column of the year."
        table.refuse(column, table.text(column) == texts[turns[0] + 1], problem)


def times_in(table: Table, column: str) -> tuple[np.ndarray, bool, str]:
    """A column as days, NaN where a cell is no time; whether it has dates; and its spelling."""
    form, (codes, texts) = (
        table.settings.time_format or _format_of(table, column),
        table.distinct(column),
    )
    if form in _DAYS_IN:
        mark, cells = table.decimal_mark(column), table.cells[:, table.position(column)]
        first = np.unique(codes, return_index=True)[1]
        days = _DAYS_IN[form] * np.array([as_number(cell, mark) for cell in cells[first]])
        if form == "weeks":
            _require_weeks_that_go_on(table, column, texts, days / 7)
    else:
        days = _dates_in(texts, form)
        _require_unswapped(table, column, texts, days)
    is_plain = not any(map(_THREE_NUMBERS.search, texts)) and form.endswith("first")
    meaning = "dates" if is_plain or form == "year_first" else _MEANINGS[form]
    if form.endswith(("first", "excel")) and _FIRST_DAY_NAME.search(folded(column)):
        days, meaning = days + 6, "the first days of weeks, each of which is dated by its last"
    return days[codes], form not in _DAYS_IN, meaning


def require_times(table: Table, column: str, times: np.ndarray, meaning: str) -> None:
    if (unread := np.isnan(times)).any():
        table.refuse(column, unread & table.blanks(column), "but every row needs a time.")
        advice = table.advice("time_format, or leave the row out with without,", "Correct it.")
        table.refuse(column, unread, f"but the column is read as {meaning}. {advice}")


def read_times(table: Table, column: str) -> tuple[np.ndarray, bool]:
    """A column as days, and whether it held dates."""
    times, dated, meaning = times_in(table, column)
    require_times(table, column, times, meaning)
    return times, dated


def spelt_alike(table: Kind, columns: Sequence[str]) -> Kind:
    """With one `time_format` for some columns, each of which may be too short to show it."""
    if table.settings.time_format:
        return table
    cells = table.cells[:, [table.position(column) for column in columns]].reshape(-1, 1)
    name, rows = " or ".join(columns), np.repeat(table.row_names, len(columns))
    stacked = Table(**{**vars(table), "header": [name], "cells": cells, "row_names": rows})
    stated = table.settings.model_copy(update={"time_format": _format_of(stacked, name)})
    return replace(table, settings=stated)
