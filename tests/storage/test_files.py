"""Saving is kind to the file system, and gives back the index that it was given."""

import datetime as dt
import os
import subprocess
import sys
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from fixtures.samples import confounded, reopen

from bayesdml.data import prepare
from bayesdml.storage import files

ROWS = 12
HOURS = pd.date_range("2024-03-30 20:00", periods=ROWS, freq="h", tz="UTC")[list(range(ROWS))]
INDEXES = {
    "dateutil zone": HOURS.tz_convert(tz.gettz("Europe/London")),
    "fixed offset": HOURS.tz_convert(dt.timezone(dt.timedelta(hours=5.5))),
    "dates": pd.Index(HOURS.date),
    "times": pd.Index(HOURS.time),
    "intervals": pd.interval_range(0, ROWS, closed="left"),
    "intervals of dates": pd.interval_range(pd.Timestamp("2024"), periods=ROWS),
    "bins": pd.CategoricalIndex(pd.cut(np.arange(ROWS), 3)),
    "tuples": pd.Index([(1, "a"), (2, "b")] * 6, tupleize_cols=False, name=("a", 1)),
    "mixed": pd.Index(
        [np.int64(1), Decimal("1.5"), UUID(int=7), b"\xff", "a", pd.Interval(0, 1)] * 2
    ),
    "huge with a gap": pd.Index([None, *range(2**60, 2**60 + ROWS - 1)], dtype="Int64"),
    "levels": pd.MultiIndex.from_arrays([HOURS.date, pd.interval_range(0, ROWS)]),
}


@pytest.mark.parametrize("kind", INDEXES)
def test_an_index_comes_back_as_it_was(kind):
    index = INDEXES[kind]
    found = reopen(prepare("y ~ t", confounded(ROWS).set_axis(index))).index
    pd.testing.assert_index_equal(found, index)


@pytest.mark.parametrize("zone", [tz.tzlocal(), tz.tzutc(), tz.tzoffset("Home", 3600)])
def test_any_other_zone_keeps_its_instants(zone):
    found = reopen(prepare("y ~ t", confounded(ROWS).set_axis(HOURS.tz_convert(zone)))).index
    assert (found == HOURS).all()


@pytest.mark.parametrize("unnamed_files", [True, False])
def test_a_link_is_written_through(tmp_path, monkeypatch, confounded_fit, unnamed_files):
    if not unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    target, link = tmp_path / "target", tmp_path / "latest"
    target.write_bytes(b"old")
    target.chmod(0o640)
    link.symlink_to(target)
    confounded_fit.save(link)
    assert link.is_symlink()
    assert b"bayesdml" in target.read_bytes()
    assert target.stat().st_mode & 0o777 == 0o640
    assert sorted(tmp_path.iterdir()) == [link, target]


def test_a_folder_is_not_replaced(tmp_path, confounded_fit):
    with pytest.raises(FileExistsError, match="is a folder"):
        confounded_fit.save(tmp_path)


KILLED = """
import os, runpy, sys
from pathlib import Path

os.fsync = lambda descriptor: os._exit(9)
runpy.run_path(sys.argv[1])["replace_file"](Path(sys.argv[2]), b"private rows")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has unnamed files")
def test_a_killed_save_leaves_only_the_old_file(tmp_path):
    path = tmp_path / "fit"
    path.write_bytes(b"old")
    command = [sys.executable, "-c", KILLED, files.__file__, path]
    assert subprocess.run(command, check=False).returncode == 9
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"
