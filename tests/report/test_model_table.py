"""`bd.table`."""

import shutil
import subprocess

import numpy as np
import pytest
import statsmodels.formula.api as smf
from fixtures.samples import confounded, fit

import bayesdml as bd

ODD = "50% of $x_1$ & <b>θ</b> | [y]"


@pytest.fixture(scope="module")
def fits(confounded_fit):
    frame = confounded().assign(site=np.arange(400) % 40)
    frame.loc[:2, "a"] = np.nan
    clustered = fit("y ~ t + a", frame, cluster="site", missing="drop")
    return {"plain": fit("y ~ t", frame), ODD: clustered, "neural": confounded_fit}


def test_the_cells_are_the_debiased_figures(fits):
    peer = smf.ols("y ~ t", confounded()).fit(cov_type="HC2")
    cells = bd.table(fits, digits=3).to_frame()
    assert list(cells) == ["", *fits]
    assert list(cells["plain"][:4]) == [f"{peer.params.t:.3f}", f"({peer.bse.t:.3f})", "", ""]
    foot = cells.set_index("")
    assert list(foot.loc["N"]) == ["400", "397", "400"]
    assert list(foot.loc["Clusters"]) == ["", "40", ""]


def test_intervals_methods_and_labels(fits):
    table = bd.table(
        [fits["plain"]], "ame", method="posterior", intervals=True, labels={"t": "Dose"}
    )
    row = fits["plain"].compare("ame").to_frame().iloc[0]
    assert table.to_frame().iloc[:2].to_numpy().tolist() == [
        ["Dose", f"{row.estimate:.3f}"],
        ["", f"[{row.lower:.3f}, {row.upper:.3f}]"],
    ]
    assert "†" in str(bd.table(fits["plain"], bd.targets.contrast(50, 0)))
    with pytest.raises(ValueError, match="'posterior', 'debiased', 'corrected'"):
        bd.table(fits, method="best")


def test_exports_keep_labels_as_text_and_carry_the_warnings(fits):
    table = bd.table(fits, labels={"t": ODD})
    for text in table.to_latex(), table.to_markdown(), table.to_html(), table.to_csv(), str(table):
        assert "3 of 400" in " ".join(text.split())
    assert "<b>" not in table.to_html() + table.to_markdown() + table.to_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(fits, tmp_path):
    body = bd.table(fits, "slope", bd.targets.contrast(-50, 0, term="t"), labels={"t": ODD})
    page = rf"\documentclass{{article}}\begin{{document}}{body.to_latex()}\end{{document}}"
    (tmp_path / "table.tex").write_text(page, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "table.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
