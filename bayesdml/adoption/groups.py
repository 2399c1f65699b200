"""`by=`: groups of units, within which both the treated and their controls are taken."""

from typing import Any

import numpy as np
import pandas as pd

from bayesdml._util.wording import listed
from bayesdml.adoption.trends import Trends
from bayesdml.targets.covariates import numeric_covariate
from bayesdml.targets.grouping import Bins, binned, given_groups, level_groups

# Arbitrary: every group repeats every comparison.
_MAX_GROUPS = 20


def unit_groups(trends: Trends, by: Any) -> tuple[dict[str, np.ndarray | None], list[str]]:
    """By label, each group's flags over the units (N,); and notes."""
    panel = trends.panel
    if isinstance(by, pd.DataFrame):
        by = [column for _, column in by.items()]
    several = isinstance(by, list | tuple) and len(by) <= _MAX_GROUPS
    found = [_grouping(trends, each) for each in (by if several else [by])]
    if not found:
        raise ValueError("by= is empty. Name at least one covariate, or leave it out.")
    rows = np.column_stack([codes for codes, _ in found])
    cells, codes = np.unique(rows[panel.first_rows], return_inverse=True, axis=0)
    labels = [", ".join(own[k] for (_, own), k in zip(found, cell, strict=True)) for cell in cells]
    if not 2 <= len(labels) <= _MAX_GROUPS:
        raise ValueError(
            f"by= must make 2 to {_MAX_GROUPS} groups of units, but gives {len(labels):,}: "
            f"{listed(labels, 3)}."
        )
    moves = (rows != rows[panel.first_rows][panel.unit]).any()
    notes = ["by= changes over time, so each unit is in the group of its first period."] * int(
        moves
    )
    return {label: codes.ravel() == k for k, label in enumerate(labels)}, notes


def _grouping(trends: Trends, by: Any) -> tuple[np.ndarray, list[str]]:
    """Each row's group (n,), and the groups' labels."""
    data = trends.problem.data
    if isinstance(by, Bins):
        return binned(numeric_covariate(data, by.column), by)
    if isinstance(by, str):
        return level_groups(pd.Series(data.align(by, "by")), by, f"by=targets.bins({by!r}, 4)")
    return given_groups(data, by)
