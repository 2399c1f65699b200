"""Refuse models whose effects no amount of training could recover."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from bayesdml._util.wording import listed
from bayesdml.data.columns import Column
from bayesdml.data.covariates import Covariates
from bayesdml.data.dependence import functions_of, linear_dependence
from bayesdml.data.formula import Formula, sources_of, term_label
from bayesdml.data.text import FEW_LEVELS, quoted

_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid)$|^id[\W_]|^index$|^unnamed: 0$)|[a-z]I[dD]$")
_NO_OVERLAP = (
    "Rows with the same covariates then never differ in treatment, so its effect cannot be "
    "estimated. Remove those covariates, or use a treatment that varies among similar rows."
)


def check_roles(formula: Formula) -> None:
    """Refuse a column in two roles. A change from baseline may still adjust for the baseline."""
    outcome = set(formula.outcome.sources)
    for role, terms in (("covariates", formula.all_covariates), ("treatments", formula.treatments)):
        if outcome <= set(sources_of(terms)):
            raise ValueError(
                f"The outcome {listed(formula.outcome.sources)} is among the {role}. Remove it "
                "from the right-hand side."
            )
    covariates = set(sources_of(formula.covariates))
    some_constant = not all(formula.varying.values())
    for term in formula.treatments:
        fixed = [part.label for part in term if set(part.sources) <= covariates]
        if len(fixed) == len(term):
            raise ValueError(
                f"The covariates determine the treatment {term_label(term)!r}: "
                f"{listed(sources_of([term]))} is on both sides of the bar. Keep it on one side."
            )
        if fixed and not some_constant:
            raise ValueError(
                f"The treatment {term_label(term)!r} interacts with the covariate {listed(fixed)}, "
                "but every effect already varies with the covariates. Remove the interaction."
            )


def check_swept_identifiers(swept: Sequence[str], columns: Mapping[str, Column]) -> None:
    """Refuse row numbers and numeric keys that "." brought in."""
    for name in swept:
        column = columns[name]
        if not isinstance(column, np.ndarray) or column.dtype.kind not in "fiu":
            continue
        head = column[:2_000]
        if len(head) <= FEW_LEVELS or (head != np.round(head)).any():
            continue
        if _IDENTIFIER_NAME.search(name):
            suspect = len(np.unique(column)) > FEW_LEVELS
        else:
            dense = float(column.max()) - float(column.min()) < 2 * len(column)
            suspect = dense and all(len(np.unique(c)) == len(c) for c in (head, column))
        if suspect:
            raise ValueError(
                f"Column {name!r}, which '.' brought in, looks like an identifier: "
                f"{len(np.unique(column)):,} distinct whole numbers in {len(column):,} rows. "
                f"Write '. - {quoted(name)}' to leave it out, or '. + {quoted(name)}' to keep it."
            )


def check_outcome(name: str, y: np.ndarray, covariates: Covariates) -> None:
    if (y == y[0]).all():
        raise ValueError(
            f"The outcome {name!r} is constant: {y[0]:g} in all {len(y):,} rows. It must vary."
        )
    x = covariates.x
    for position in np.flatnonzero((x[:50] == y[:50, None]).all(axis=0)):
        if np.array_equal(x[:, position], y):
            raise ValueError(
                f"The covariate {covariates.design.names[position]!r} is a copy of the outcome "
                f"{name!r}. Remove it from the covariates."
            )


def check_treatments(names: Sequence[str], t: np.ndarray, covariates: Covariates) -> None:
    if not names:
        return
    for name, column in zip(names, t.T, strict=True):
        if (column == column[0]).all():
            raise ValueError(
                f"The treatment {name!r} is constant in all {len(t):,} rows, so its effect cannot "
                "be estimated. Use rows in which it varies, or remove it."
            )
    x, inputs, labels = covariates.x, covariates.main_inputs, covariates.design.names
    # With about as many columns as rows, every treatment is a combination of the covariates.
    found = linear_dependence(x, inputs if len(inputs) + len(names) + 5 < len(t) else (), t)
    if found is not None:
        position, from_x, from_t = found
        others = listed([*(names[at] for at in from_t), *(labels[at] for at in from_x)])
        if from_x:
            raise ValueError(
                f"The covariates determine the treatment {names[position]!r}: it is a linear "
                f"function of {others}. {_NO_OVERLAP}"
            )
        raise ValueError(
            f"The treatments are collinear in these {len(t):,} rows: {names[position]!r} is a "
            f"linear function of {others}. Remove one of them."
        )
    for at in inputs:
        if determined := functions_of(x[:, at], t):
            raise ValueError(
                f"The covariates determine the treatment {names[determined[0]]!r}: it is an exact "
                f"function of {labels[at]!r}. {_NO_OVERLAP}"
            )


def check_attributes(names: Sequence[str], t: np.ndarray, available: np.ndarray) -> None:
    """Only differences between a case's alternatives move its choice."""
    if not names:
        return
    cases, alternatives = np.nonzero(available)
    first = available.argmax(axis=1)[cases]
    differences = t[cases, alternatives] - t[cases, first]
    for name, column in zip(names, differences.T, strict=True):
        if not column.any():
            raise ValueError(
                f"The attribute {name!r} is the same for all alternatives of each case, so it "
                "cannot affect the choice. If it describes the chooser, make it a covariate."
            )
    # Whatever is fixed by the pair of alternatives is absorbed by their intercepts.
    _, pairs = np.unique(alternatives * available.shape[1] + first, return_inverse=True)
    means = np.column_stack([np.bincount(pairs, column) for column in differences.T])
    within = differences - (means / np.bincount(pairs)[:, None])[pairs]
    within[:, np.abs(within).max(axis=0) <= 1e-9 * np.abs(differences).max(axis=0)] = 0
    found = linear_dependence(within, (), within)
    if found is not None:
        position, _, from_t = found
        cause = listed(names[at] for at in from_t) or "the alternatives' intercepts"
        raise ValueError(
            f"The attribute {names[position]!r} is collinear with {cause}, so its effect cannot be "
            "estimated. Remove it, or use data in which it varies from case to case."
        )
