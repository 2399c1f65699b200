"""Sizes that are refused before their arrays are allocated."""

from collections.abc import Mapping

MAX_COLUMNS = {"covariate": 2_000, "treatment": 200}
MAX_CELLS = 500_000_000


def check_width(role: str, widths: Mapping[str, int]) -> None:
    """Refuse too many columns; `widths` gives the number each term expands to."""
    total = sum(widths.values())
    if total <= MAX_COLUMNS[role]:
        return
    widest = max(widths, key=lambda term: widths[term])
    cause = f" {widest!r} alone gives {widths[widest]:,}." if widths[widest] > 1 else ""
    raise ValueError(
        f"The {role}s expand to {total:,} columns; the limit is {MAX_COLUMNS[role]:,}.{cause} "
        "Use fewer columns, merge rare levels, or reduce them to principal components."
    )


def check_cells(rows: int, columns: int) -> None:
    cells = rows * columns
    if cells > MAX_CELLS:
        raise ValueError(
            f"{rows:,} rows by {columns:,} columns is {cells:,} cells ({cells * 8 / 1e9:.1f} GB); "
            f"the limit is {MAX_CELLS:,}. Use a random sample of the rows, or fewer columns."
        )
