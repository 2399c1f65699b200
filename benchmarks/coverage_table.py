"""The coverage benchmark's Markdown table."""

import math

import pandas as pd
from tabulate import tabulate

METHODS = ("posterior", "debiased", "corrected", "oracle")


def coverage_table(studies):
    """A row for each design and term, and coverage pooled over all of their intervals."""
    rows = [row for name, study in studies.items() for row in _rows(name, study)]
    records = pd.concat(study.records for study in studies.values())
    rows.append(
        {
            "design": "**pooled**",
            "replications": str(sum(len(study.replications) for study in studies.values())),
            "failed": str(sum(len(study.failures) for study in studies.values())),
            **{m: _text(records["covered"][records["method"] == m].mean(), ".1%") for m in METHODS},
        }
    )
    table = pd.DataFrame(rows).fillna("")
    table = table.loc[:, (table != "").any()]
    notes = [
        f"- {name}: replication {number} failed with {error}"
        for name, study in studies.items()
        for number, error in study.failures.items()
    ]
    markdown = tabulate(table, "keys", "github", showindex=False, disable_numparse=True)
    return "\n".join([markdown, "", *notes]).rstrip()


def _rows(name, study):
    counts = {"replications": str(len(study.replications)), "failed": str(len(study.failures))}
    terms = study.to_frame().groupby(["target", "term"], sort=False)
    if not terms.ngroups:
        yield {"design": name, **counts}
    for (target, term), group in terms:
        methods = group.set_index("method").reindex(METHODS)
        debiased, oracle = methods.loc["debiased"], methods.loc["oracle"]
        effect_rmse = study.effect_rmse.get(term, math.nan) if target == "slope" else math.nan
        label = name if terms.ngroups == 1 else f"{name}, {target} {term}".strip()
        yield {
            "design": label.replace("|", r"\|"),
            **counts,
            **{m: _text(coverage, ".1%") for m, coverage in methods["coverage"].items()},
            # A test's estimate is 1 where it rejects.
            "rejected": _text(group["estimate"][group["method"] == "test"].mean(), ".1%"),
            "figure": _text(group["estimate"][group["method"] == "figure"].mean(), ".3f"),
            "width": _text(debiased["width"], ".4f"),
            "se/spread": _text(debiased["se_ratio"], ".2f"),
            "bias": _text(debiased["bias"], "+.4f"),
            "RMSE": _text(debiased["rmse"], ".4f"),
            "RMSE/oracle": _text(debiased["rmse"] / oracle["rmse"], ".2f"),
            "RMSE of β(x)": _text(effect_rmse, ".3f"),
            "seconds": _text(group["seconds"].mean(), ".1f"),
        }


def _text(value, style):
    return "" if math.isnan(value) else format(value, style)
