"""Writing: labels stay text, numbers stay whole, and no file is left half-written."""

import numpy as np
import pandas as pd
import pytest
from support import frame

from epiloom.data.files import replacing, write_csv


def test_labels_that_a_spreadsheet_would_run_are_escaped_and_codes_are_not(tmp_path):
    write_csv(frame(label=["=1+1", "@x", "-a", "06", "+65"], n=-1.0), tmp_path / "out.csv")
    expected = ["label,n", "'=1+1,-1", "'@x,-1", "'-a,-1", "06,-1", "+65,-1"]
    assert (tmp_path / "out.csv").read_text().splitlines() == expected


def test_extreme_numbers_are_written_as_they_are(tmp_path):
    numbers = frame(a=[1e300, 2.0**63], b=[-np.inf, 0], c=[9e15, np.nan], d=[1 + 1e-12, 1e-300])
    write_csv(numbers, tmp_path / "out.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv"), numbers, rtol=1e-14)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "kept.txt"
    path.write_text("old")

    def interrupted():
        with replacing(path) as scratch:
            scratch.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
