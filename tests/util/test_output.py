"""Results reach logs, old code pages and LaTeX intact."""

import io
import sys
from types import SimpleNamespace

import pandas as pd
import pytest
from fixtures.samples import confounded, fit

import bayesdml as bd
from bayesdml._util import progress
from bayesdml._util.characters import latex


@pytest.fixture(scope="module")
def greek():
    return fit("y ~ Δp | a", confounded(150).rename(columns={"t": "Δp"}), folds=2)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii", "cp437"])
def test_every_result_prints_in_an_old_code_page(greek, monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    report, debiased = greek.compare(), greek.debias()
    print(greek, greek.summary(), report, debiased, debiased.diagnostics)
    print(greek.sensitivity(), greek.heterogeneity_test())
    print(report.to_markdown(), report.to_html(), report.to_latex())
    assert "Deltap" in str(report)
    assert "&#916;p" in report.to_markdown()
    header, _, row = str(report).split("\n\n")[1].splitlines()[:3]
    assert header.index("method") == row.index("posterior")


def test_symbols_stay_where_they_can_be_printed(greek):
    assert "Δp" in str(greek.compare())


def test_latex_tables_are_ascii(greek):
    for table in greek.summary(), greek.compare(), greek.sensitivity():
        assert table.to_latex().isascii()
    assert r"$\Delta$p" in greek.compare().to_latex()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mean θ − Λ", r"mean $\theta$ $-$ $\Lambda$"),
        ("R² ≥ 5%", r"R$^{2}$ $\geq$ 5\%"),
        ("Größe_é", r"Gr\"{o}\ss{}e\_\'{e}"),
        ("θ̂₀ in µg", r"\^{$\theta$}$_{0}$ in $\mu$g"),
        ("价格", "价格"),
    ],
)
def test_symbols_become_commands(text, expected):
    assert latex(text) == expected


def test_a_log_gets_a_line_a_minute(monkeypatch, capsys):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with progress.stage("NUTS", 1500, show=True) as advance:
        for step in range(1, 1501):
            clock.now = step / 10
            advance()
    assert capsys.readouterr().err == "NUTS\nNUTS: 600 of 1,500\nNUTS: 1,200 of 1,500\n"


@pytest.mark.parametrize(
    "members", [{"isatty": lambda _: True}, {"__module__": "ipykernel.iostream"}]
)
def test_a_terminal_or_notebook_gets_a_bar(monkeypatch, members):
    monkeypatch.setattr(sys, "stderr", type("Stream", (io.StringIO,), members)())
    with progress.stage("Folds", 5, show=True):
        assert "0/5" in sys.stderr.getvalue()


@pytest.mark.parametrize("sign", [1, -1], ids=["ArviZ 0.23", "ArviZ 1"])
def test_elpd_diff_is_the_shortfall_under_either_arviz(monkeypatch, sign):
    table = pd.DataFrame({"elpd_diff": [0.0, sign * 3.0]})
    library = SimpleNamespace(compare=lambda _: table)
    monkeypatch.setattr("bayesdml.report.ranking.arviz", lambda: library)
    fitted = fit("y ~ t", confounded(50), draws=20)
    assert bd.compare({"a": fitted, "b": fitted}).loo().elpd_diff.tolist() == [0, 3]
