"""Check the numbers that targets are given, and label them."""

from typing import Any

import numpy as np


def finite_numbers(values: Any, argument: str) -> np.ndarray:
    """One number or a flat sequence of distinct ones, as an array (G,)."""
    try:
        array = np.atleast_1d(np.asarray(values, dtype=float))
    except (TypeError, ValueError):
        raise TypeError(f"{argument} must be a number or numbers; got {values!r}.") from None
    if array.ndim != 1 or not len(array) or not np.isfinite(array).all():
        raise ValueError(f"{argument} must be finite numbers in a flat sequence; got {values!r}.")
    if len(np.unique(array)) < len(array):
        raise ValueError(f"{argument} must not repeat a value; got {values!r}.")
    return array


def finite_number(value: Any, argument: str) -> float:
    array = finite_numbers(value, argument)
    if len(array) != 1:
        raise ValueError(f"{argument} must be one number; got {len(array)}.")
    return float(array[0])


def number_labels(values: np.ndarray) -> list[str]:
    """The shortest texts, from four digits, that tell the values apart."""
    for digits in range(4, 18):
        texts = [f"{float(f'{value:.{digits}g}'):.15g}" for value in values]
        if len(set(texts)) == len(texts):
            break
    return texts
