"""Performance over replications, each measure with its Monte Carlo standard error."""

import numpy as np
import pandas as pd

LABELS = ["target", "term", "method"]
MEASURES = ["bias", "rmse", "se_ratio", "width", "coverage"]
COLUMNS = [
    *LABELS,
    "replications",
    "truth",
    "estimate",
    *(name + suffix for name in MEASURES for suffix in ("", "_mcse")),
    "seconds",
]


def summarise(records: pd.DataFrame) -> pd.DataFrame:
    """A row for each target, term and method; a term's methods are kept together."""
    rows = [
        {"target": target, "term": term, "method": method, **_performance(group)}
        for (target, term), methods in records.groupby(LABELS[:2], sort=False)
        for method, group in methods.groupby("method", sort=False)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def _performance(group: pd.DataFrame) -> dict[str, float]:
    error, width = group["estimate"] - group["truth"], group["upper"] - group["lower"]
    coverage, mean_se = group["covered"].mean(), group["se"].mean()
    # A single replication has no spread, and a measurement may have no interval: both give NaN.
    with np.errstate(divide="ignore", invalid="ignore"):
        rmse = np.sqrt((error**2).mean())
        ratio = np.divide(mean_se, error.std())
        # The errors of the RMSE and of the ratio are by the delta method, which allows heavy tails.
        ratio_influence = group["se"] / mean_se - (error - error.mean()) ** 2 / (2 * error.var())
        return {
            "replications": len(group),
            "truth": group["truth"].mean(),
            "estimate": group["estimate"].mean(),
            "bias": error.mean(),
            "bias_mcse": error.sem(),
            "rmse": rmse,
            "rmse_mcse": np.divide((error**2).sem(), 2 * rmse),
            "se_ratio": ratio,
            "se_ratio_mcse": ratio * ratio_influence.sem(),
            "width": width.mean(),
            "width_mcse": width.sem(),
            "coverage": coverage,
            "coverage_mcse": np.sqrt(
                np.divide(coverage * (1 - coverage), group["covered"].count())
            ),
            "seconds": group["seconds"].mean(),
        }
