"""Read `cluster=` and `absorb=`, each of which may name several columns."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesdml.data.tables import array_table

# A quoted name, or a run of anything but the operators. "*" and "^" span what ":" does.
_PIECES = re.compile(r"`([^`]*)`|([^`+:*^]+)|(.)")
_DECLARED = re.compile(r"C\((.*)\)")
# A list this short holds columns, since no model can be fitted to so few rows.
_MOST_LISTED = 9


def grouping_roles(cluster: Any, absorb: Any) -> tuple[dict[str, Any], list[list[str]]]:
    """A name or an array for each role, and the roles whose values make up each absorbed set."""
    clusters = [cluster] if isinstance(cluster, str) else _columns(cluster, "cluster")
    if len(clusters) > 2:
        raise ValueError(f"cluster= takes one column or two; got {len(clusters)}.")
    roles = dict(zip(("cluster", "second cluster"), clusters, strict=False))
    sets: list[list[str]] = []
    for part in [absorb] if isinstance(absorb, str) else _columns(absorb, "absorb"):
        for columns in _terms(part) if isinstance(part, str) else [[part]]:
            sets.append([f"absorb[{len(sets)}][{at}]" for at in range(len(columns))])
            roles |= zip(sets[-1], columns, strict=True)
    return roles, sets


def _columns(given: Any, keyword: str) -> list[Any]:
    if given is None:
        return []
    if isinstance(given, list | tuple) and len(given) <= _MOST_LISTED:
        return list(given)
    table = array_table(given, f"{keyword}=")
    return [given] if len(table.names) == 1 else [table.column(name) for name in table.names]


def _terms(text: str) -> list[list[str]]:
    terms: list[list[str]] = [[""]]
    for quoted, bare, operator in _PIECES.findall(text):
        if operator == "+":
            terms.append([""])
        elif operator:
            terms[-1].append("")
        else:
            terms[-1][-1] += quoted or bare.strip()
    if not all(all(term) for term in terms):
        raise ValueError(
            f"Cannot read absorb={text!r}. Write columns such as 'store + week' or 'store:year'."
        )
    return [[_DECLARED.sub(r"\1", name) for name in term] for term in terms]


def is_nested(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Whether each of the `inner` codes lies within one of the `outer`."""
    one_outer = np.zeros(inner.max() + 1, dtype=outer.dtype)
    one_outer[inner] = outer
    return bool((one_outer[inner] == outer).all())


def joint_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A code for each pair that occurs, in their order."""
    return pd.factorize(first * (second.max() + 1) + second, sort=True)[0]


def two_ways(read: Mapping[str, np.ndarray]) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The clusters with more levels, and the others. Of two that are nested, only the coarser."""
    given = [read[role] for role in ("cluster", "second cluster") if role in read]
    if len(given) < 2:
        return given[0] if given else None, None
    finer, coarser = sorted(given, key=lambda codes: -codes.max())
    return (coarser, None) if is_nested(finer, coarser) else (finer, coarser)
