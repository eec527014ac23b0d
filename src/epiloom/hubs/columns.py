"""What the columns of a hub's table are called."""

import pandas as pd

LEVELS = (0.01, 0.025, *(step / 20 for step in range(1, 20)), 0.975, 0.99)
REFERENCE, TARGET, HORIZON, END = "reference_date", "target", "horizon", "target_end_date"
TYPE, ID, VALUE = "output_type", "output_type_id", "value"
MODEL, SCENARIO = "model_id", "scenario_id"
FIRST_COLUMNS, OUTPUT_COLUMNS = (REFERENCE, TARGET, HORIZON, END), (TYPE, ID, VALUE)


def task_columns(table: pd.DataFrame) -> list[str]:
    """Those that together say what is forecast."""
    return [column for column in table if column not in OUTPUT_COLUMNS]


def place_columns(table: pd.DataFrame) -> list[str]:
    """Those that say where, or for whom."""
    return [x for x in task_columns(table) if x not in (*FIRST_COLUMNS, MODEL, SCENARIO)]


def described(row: pd.Series) -> str:
    """One task, for a message."""
    cells = row.drop(list(OUTPUT_COLUMNS), errors="ignore").dropna().astype(str)
    return ", ".join(f"{k} {x.removesuffix(' 00:00:00')}" for k, x in cells.items() if x)
