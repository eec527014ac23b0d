"""Rows that give one time and level twice. `slots` numbers those, and so shows the repeats."""

import numpy as np
import pandas as pd

from epiloom.data.cells import names_all
from epiloom.data.shapes import Part
from epiloom.data.tables import Table
from epiloom.errors import InputError, counted, listing

_TELLING_SUM, _MOSTLY = 20, 0.9
_MOST_LABELS = 10_000


def _repeated(table: Table, slots: np.ndarray, second: int, column: str) -> InputError:
    first = int((slots == slots[second]).argmax())
    pairs = zip(table.header, table.cells[first], table.cells[second], strict=True)
    differing = [name for name, one, other in pairs if str(one) != str(other)]
    if others := [name for name in differing if name != table.header[table.position(column)]]:
        advice = (
            f"They differ in {listing(others)}: choose rows with [data] where, list the axis "
            'under the observation\'s per, or add them up with [data] duplicates = "sum".'
        )
    elif differing:
        advice = 'Remove one, or add them up with [data] duplicates = "sum".'
    else:
        advice = 'They are the same: [data] duplicates = "drop" keeps one, and "sum" adds them up.'
    if releases := [name for name in differing if name.lower() in ("as_of", "issue", "version")]:
        advice += f" A backtest takes releases whole, if backtest.release names {releases[0]}."
    problem = f"gives {column} for the same time as {table.row_word} {table.row_names[first]}."
    return InputError(table.place(second), f"{problem} {advice}")


def singles(part: Part, slots: np.ndarray, values: np.ndarray, drop: bool) -> pd.Series:
    """A blank gives way to a value."""
    rows = pd.DataFrame({"slot": slots, "value": values}).dropna()
    rows = rows.drop_duplicates() if drop else rows
    if (again := rows["slot"].duplicated().to_numpy()).any():
        table = part.table.keep(rows.index.to_numpy())
        raise _repeated(table, rows["slot"].to_numpy(), int(again.argmax()), part.column)
    return rows.set_index("slot")["value"]


def _total_among(labels: np.ndarray, slots: np.ndarray, values: np.ndarray) -> str | None:
    """The label, if any, whose values are the sum of the other labels'."""
    sums = pd.Series(values).groupby([slots, labels]).sum()
    whole, shared = sums.groupby(level=0).sum(), sums.groupby(level=0).size() > 1
    if not shared.any():
        return None
    by_label = sums.groupby(level=1).sum().sort_values(ascending=False)
    top = by_label.index[0]
    if names_all(top):
        return top
    own = sums.xs(top, level=1).reindex(whole.index, fill_value=0)
    ratios = (own / (whole - own))[shared & (whole >= _TELLING_SUM)]
    # A total may hold a few of no known part. Two halves, such as the sexes, must not pass for one.
    most = 1.03 if by_label.iloc[1] < 0.9 * by_label.iloc[0] else 1
    return top if len(ratios) > 2 and ratios.between(1, most).mean() > _MOSTLY else None


def _require_no_total(part: Part, slots: np.ndarray, values: np.ndarray, sums: pd.Series) -> None:
    table, own = part.table, part.table.positions(part.column)
    for column in (x for i, x in enumerate(table.header) if table.positions(x) == [i] != own):
        labels = table.text(column)
        if len(set(labels)) <= _MOST_LABELS and (total := _total_among(labels, slots, values)):
            problem = "which seems to be a total beside its parts, so their sum would be too high."
            advice = f'Give without = {{ "{column}" = "{total}" }} under [data].'
            table.refuse(column, labels == total, f"{problem} {advice}")
    ratios = (sums / pd.Series(values).groupby(slots).max())[sums >= _TELLING_SUM]
    if len(ratios) > 2 and ratios.isin([2, 4, 8]).mean() > _MOSTLY:
        problem = f"seems to give {part.column} twice, or a total beside its parts."
        raise InputError(table.name, f"{problem} Leave such rows out with [data] without.")


def require_all_parts(part: Part, name: str, slots: np.ndarray, levels: int) -> None:
    """A sum that lacks a part, such as a county that is late, would pass for a fall."""
    rows = pd.Series(np.bincount(slots)[slots])
    most = rows.groupby(slots % levels).transform("max")
    for row in np.flatnonzero(rows < most)[:1]:
        raise InputError(
            part.table.place(row),
            f"its time has {counted(rows[row], 'row')}, where another time has "
            f'{most[row]}. If an absent row is a count of 0, give absent_as_zero = "{name}" under '
            "[data]. If it is not known, add it with a blank, or cut with since and until.",
        )


def sums(part: Part, slots: np.ndarray, values: np.ndarray) -> pd.Series:
    """A sum with a blank in it is not known."""
    found = pd.Series(values).groupby(slots).sum(skipna=False)
    _require_no_total(part, slots, values, found)
    return found
