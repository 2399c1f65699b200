"""Reports, summaries and comparisons of fits: their tables, notes and exports."""

import csv
import io
import subprocess
import sys
from dataclasses import FrozenInstanceError, replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayesdml as bd

N = 300
QUICK = {"progress": False, "folds": 2, "repeats": 1, "chains": 2, "draws": 200}
MARKUP = "=<b>a</b> | $x_1$ & *50%* [l](u) \\d"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(2, N))
    columns = {"t": t, "x": x, "y": x + t + rng.normal(size=N), "site": rng.integers(0, 30, N)}
    return pd.DataFrame({**columns, "buy": rng.binomial(1, expit(x - t))})


@pytest.fixture(scope="module")
def fit(data):
    return bd.fit("y ~ t | x", data, **QUICK)


@pytest.fixture(scope="module")
def report(fit):
    return fit.compare("slope", "ame")


@pytest.fixture(scope="module")
def marked(data):
    renamed = data[["y", "t"]].set_axis(["<i>y</i>", MARKUP], axis=1)
    return bd.fit(y=renamed.iloc[:, 0], t=renamed.iloc[:, 1:], **QUICK)


@pytest.fixture(scope="module")
def binary(data):
    formulas = {"full": "buy ~ t + x", "short": "buy ~ t"}
    return {name: bd.fit(each, data, family="logit", **QUICK) for name, each in formulas.items()}


def prose(result):
    return " ".join(str(result).split())


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def with_posterior(report, change):
    """The report's first target, with other plain posterior draws."""
    (section,) = report.sections
    answer = section.answers[0]
    noise = np.random.default_rng(0).normal(size=(1_000, 1))
    draws = answer.debiased.values + answer.debiased.errors * change(noise)
    return replace(
        report,
        sections=(
            replace(section, names=section.names[:1], results=(replace(answer, posterior=draws),)),
        ),
    )


def test_the_table_and_its_text_agree(report):
    table = report.to_frame()
    assert list(table)[:7] == ["target", "term", "method", "estimate", "se", "lower", "upper"]
    assert list(table["method"]) == ["posterior", "debiased", "corrected"] * 2
    lines = [
        line.split() for line in str(report).splitlines() if line.startswith(("slope ", "ame "))
    ]
    printed = [[float(cell) for cell in line[3:7]] for line in lines]
    np.testing.assert_allclose(printed, table[["estimate", "se", "lower", "upper"]], rtol=1e-3)
    assert [" ".join(line[7:]) for line in lines] == list(table["scale"])
    assert "95% intervals" in str(report) and not report.notes


def test_draws_and_debiased_by_target(report):
    table = report.to_frame().set_index(["target", "method"])["estimate"]
    assert (
        report.debiased("ame").estimate == report.debiased(1).estimate == table["ame", "debiased"]
    )
    for method in "posterior", "corrected":
        assert report.draws("slope", method)["t"].mean() == pytest.approx(table["slope", method])
    for target in None, "ate", 2:
        with pytest.raises(ValueError, match="one of this report's 'slope', 'ame'"):
            report.draws(target)
    with pytest.raises(ValueError, match="'posterior' or 'corrected'"):
        report.draws("slope", "debiased")


def test_a_report_cannot_be_changed(report, fit):
    summary = fit.summary()
    before = str(report), str(summary)
    for table in report.to_frame(), report.draws("slope"), summary.to_frame():
        table.loc[:, table.select_dtypes(float).columns] = 0.0
    assert (str(report), str(summary)) == before
    with pytest.raises(FrozenInstanceError):
        report.sections = ()


@pytest.mark.parametrize(
    ("change", "expected"),
    [(lambda z: z + 2, "off by 2.0 standard errors"), (lambda z: z / 2, "only 49% as wide")],
)
def test_disagreement_says_which_to_quote(report, change, expected):
    text = prose(with_posterior(report, change))
    assert expected in text and "Quote the debiased interval" in text


def test_agreement_raises_no_note(report):
    assert not any(
        "plain posterior" in note for note in with_posterior(report, lambda z: z + 0.2).notes
    )
    assert "calibrated" not in str(report)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"family": "quantile"}, "calibrated for the quasi-likelihood 'quantile'"),
        ({"loss": lambda y, t, theta: (y - theta[:, 0] * t) ** 2, "theta_dim": 1}, "for the loss"),
        ({"weights": np.linspace(1, 2, N)}, "calibrated for the sampling weights"),
        ({"cluster": "site"}, "The 30 clusters enter the plain posterior only"),
    ],
)
def test_calibration_is_left_to_the_summary(data, options, expected):
    model = bd.fit("y ~ t", data, **options, **QUICK)
    assert expected in prose(model.summary()) and expected not in prose(model.compare())


def test_data_notes_are_reported(data):
    untidy = data.assign(t=np.where(data["t"] > 0, "Yes", "No"), y=data["y"].mask(data.index < 7))
    model = bd.fit("y ~ t", untidy, missing="drop", **QUICK)
    notes = model.estimator.problem.data.notes
    assert any("7 " in note for note in notes) and any("'Yes'" in note for note in notes)
    assert set(notes) <= set(model.compare().notes) & set(model.summary().notes)


def test_non_convergence_is_reported(fit):
    posterior = replace(fit.estimator.posterior, converged=False)
    failed = bd.Fit(replace(fit.estimator, posterior=posterior))
    assert all("did not converge" in prose(r) for r in (failed, failed.summary(), failed.compare()))


def test_extrapolation_is_marked(fit):
    within, beyond = (fit.compare(bd.targets.contrast(t, 0)) for t in (1, 50))
    assert "t=50 vs 0 *" in str(beyond) and "* Extrapolation" in str(beyond)
    assert "extrapolation" in beyond.to_markdown() and "extrapolation" not in within.to_markdown()
    assert "*" not in str(within)


def test_findings_are_printed_wherever_the_estimate_is(data):
    outlier = data.assign(y=data["y"].mask(data.index == data["t"].idxmax(), 300.0))
    found = bd.fit("y ~ t", outlier, **QUICK).compare()
    debiased = found.debiased()
    expected = f"Row {data['t'].idxmax()} alone moves 't'"
    assert all(expected in prose(each) for each in (found, debiased, debiased.diagnostics))


def test_the_summary_of_nuts_and_of_fixed_parameters(data):
    options = {**QUICK, "draws": 30, "warmup": 10, "priors": {"x": 1.0}}
    summary = bd.fit("y ~ t + x", data, method="nuts", **options).summary(level=0.8)
    table = summary.to_frame().set_index("parameter")
    assert list(table["kind"]) == ["constant", "constant", "fixed", "global"]
    assert list(table["r_hat"].isna()) == [False, False, True, False]
    assert table["mean"]["scale"] == pytest.approx(1, abs=0.15)
    for expected in "80% intervals", "0 divergences", "Raise draws=", "x is fixed at 1":
        assert expected in prose(summary)


def test_names_stay_text_in_html(marked):
    debiased = marked.debias()
    for result in marked, marked.summary(), marked.compare(), debiased, debiased.diagnostics:
        page = Parsed(result._repr_html_())
        assert "table" in page.tags and not page.tags & {"b", "i"}
        assert "=<b>a</b> | $x_1$ & *50%*" in page.text


def test_names_stay_text_in_markdown(marked):
    row = marked.compare().to_markdown().splitlines()[2]
    assert r"| =&lt;b&gt;a&lt;/b&gt; \| \$x_1\$ &amp; \*50%\* \[l\](u) \\d |" in row


def test_names_stay_text_in_latex(marked):
    expected = (
        r"=\textless{}b\textgreater{}a\textless{}/b\textgreater{} \textbar{} \$x\_1\$ \& "
        r"{*}50\%{*} {[}l](u) \textbackslash{}d"
    )
    assert expected in marked.compare().to_latex()


def test_names_stay_text_in_csv(marked, tmp_path):
    found = marked.compare()
    found.to_csv(tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_bytes().decode() == found.to_csv()
    rows = list(csv.DictReader(io.StringIO(found.to_csv())))
    assert {row["term"] for row in rows} == {f"'{MARKUP}"}
    assert [float(row["estimate"]) for row in rows] == list(found.to_frame()["estimate"])


def test_several_fits_share_a_report(binary):
    together = bd.compare(binary, "slope", "ame", level=0.9)
    table = together.to_frame()
    alone = table[table["fit"] == "short"].drop(columns="fit").reset_index(drop=True)
    expected = binary["short"].compare("slope", "ame", level=0.9).to_frame()
    pd.testing.assert_frame_equal(alone, expected)
    assert together.debiased("slope", fit="full").terms == ("t", "x")
    assert list(together.loo().index) == ["full", "short"]


def test_a_note_names_its_fit_unless_all_share_it(data, binary):
    gappy = data.assign(t=data["t"].mask(data.index < 7))
    fewer = bd.fit("buy ~ t", gappy, family="logit", missing="drop", **QUICK)
    (note,) = fewer.compare().notes
    assert bd.compare({"plain": binary["short"], "fewer": fewer}).notes == (f"fewer: {note}",)
    assert bd.compare({"one": fewer, "two": fewer}).notes == (note,)


@pytest.fixture(scope="module")
def troubled(data):
    """A refused target, a wild row and dropped rows, which are in order of gravity."""
    y = data["y"].mask(data.index == data["t"].idxmax(), 300.0).mask(data.index < 3)
    return bd.fit("y ~ t", data.assign(y=y), missing="drop", **QUICK).compare("slope", "att")


def test_the_worst_note_comes_first(troubled):
    first, *others, last = troubled.notes
    assert first.startswith("Not answered, att") and "alone moves" in " ".join(others)
    assert last == troubled.sections[0].estimator.problem.data.notes[0]


@pytest.mark.parametrize("export", ["to_markdown", "to_latex", "to_html", "to_csv"])
def test_warnings_travel_with_every_export(troubled, report, export):
    assert "alone moves" in getattr(troubled, export)()
    assert "alone moves" not in getattr(report, export)()


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (N, {"family": "fractional_logit"}, "'fractional_logit' is a quasi-likelihood"),
        (N - 1, {"family": "logit"}, "different data.*300 rows.*299"),
        (N, {"family": "normal"}, "one by a probability, and the other by a density"),
        (N, {"family": "logit", "cluster": "site"}, "'other' has weights or clusters"),
    ],
)
def test_loo_refuses_what_is_not_comparable(data, binary, rows, options, message):
    other = bd.fit("buy ~ t", data.head(rows), **options, **QUICK)
    with pytest.raises(ValueError, match=message):
        bd.compare({"logit": binary["short"], "other": other}).loo()


def test_compare_needs_named_fits(fit, report):
    for wrong in [fit, fit], {"a": report}, {1: fit}:
        with pytest.raises(TypeError, match="takes fits by name"):
            bd.compare(wrong)
    with pytest.raises(ValueError, match="this report has one"):
        report.loo()


def test_heavy_libraries_load_only_when_used():
    program = (
        "import sys, bayesdml as bd; assert 'torch' not in sys.modules;"
        "[getattr(bd, name) for name in bd.__all__];"
        "print({'arviz', 'matplotlib', 'xarray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
