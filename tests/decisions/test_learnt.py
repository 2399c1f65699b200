"""The ranking, importance, balance, terms in words and groups, against the truth or by hand."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from fixtures.samples import covariates, fit
from numpy.testing import assert_allclose
from scipy import stats

from bayesdml import targets


def test_the_ranking_matches_the_true_curves(offers, offers_fit):
    found, ordered = offers_fit.ranking(groups=4), np.sort(offers.effect)[::-1]
    table = found.to_frame().set_index("term")
    shares = np.arange(1, 1501) / 1500
    toc = ordered.cumsum() / np.arange(1, 1501) - ordered.mean()
    truth = {f"group {k + 1}": part.mean() for k, part in enumerate(np.split(ordered, 4))}
    truth |= {"calibration slope": 1, "TOC area": toc.mean(), "Qini area": (toc * shares).mean()}
    for term, value in truth.items():
        assert abs(table.estimate[term] - value) < 3 * table.se[term] < 0.5, term
    qini = found.curves.query("curve == 'Qini'")
    assert_allclose(qini.estimate, np.interp(qini.share, shares, toc * shares), atol=0.1)
    assert found.p_value < 1e-6


def test_the_calibration_slope_is_a_regression_of_the_scores(offers_fit):
    debiased = offers_fit.debias("ate")
    fitted = debiased.theta.t - debiased.theta.t.groupby(debiased.fold).transform("mean")
    peer = sm.OLS(debiased.psi, sm.add_constant(fitted)).fit(cov_type="HC0")
    row = offers_fit.ranking().to_frame().set_index("term").loc["calibration slope"]
    assert row.estimate == pytest.approx(peer.params["t"], abs=1e-3)
    assert peer.bse["t"] < row.se < 2 * peer.bse["t"]


def test_nothing_is_found_where_there_is_nothing(flat_fit):
    assert flat_fit.ranking().p_value > 0.05
    assert flat_fit.importance().to_frame().p_value.min() > 0.05


def test_importance_gives_each_columns_true_part(offers, offers_fit):
    table = offers_fit.importance().to_frame().set_index("covariate")
    assert set(table.index[table.p_value < 0.05]) == {"b", "region"}
    truth = pd.DataFrame(0.0, table.index, ["effect", "baseline", "treatment"])
    truth.loc[["b", "region"], "effect"] = 1, (offers.region == "north").std()
    truth["baseline"] = truth.effect * offers.t.mean()
    truth.loc[["a", "c"], "baseline"] = 1, 2 * (offers.c > 0.5).std()
    truth.loc["a", "treatment"] = offers.chance.std() / offers.t.std()
    assert_allclose(table[truth.columns], truth, atol=0.17)


def test_importance_sees_a_pure_interaction():
    frame, rng = covariates(1000)
    frame["t"] = rng.binomial(1, 0.5, 1000)
    frame["y"] = 2 * frame.a * frame.b + frame.t + rng.normal(size=1000)
    fitted = fit("y ~ t | a + b + c", frame, folds=2)
    parts = fitted.importance().to_frame().set_index("covariate").baseline
    assert parts[["a", "b"]].min() > 1.5 > 0.3 > parts["c"]
    assert set(fitted.summary().terms.covariate[0].split(" and ")) == {"a", "b"}


@pytest.mark.parametrize("target", ["ate", "att", "overlap"])
def test_balance_by_hand(offers, target):
    found = fit("y ~ t | a + b", offers, treatment="chance", folds=2).balance(target)
    e, treated, a = offers.chance, offers.t == 1, offers.a
    w = {"ate": 1, "att": e, "overlap": e * (1 - e)}[target] / np.where(treated, e, 1 - e)
    w = pd.Series(w, offers.index)
    spread = np.sqrt((a[treated].var(ddof=0) + a[~treated].var(ddof=0)) / 2)
    gap = np.average(a[treated], weights=w[treated]) - np.average(a[~treated], weights=w[~treated])
    row = found.to_frame().set_index("covariate").loc["a"]
    assert row.before == pytest.approx((a[treated].mean() - a[~treated].mean()) / spread)
    assert row.after == pytest.approx(gap / spread)
    assert_allclose(found.sizes.effective, w.groupby(treated).agg(lambda v: v.sum() ** 2 / (v @ v)))
    assert not found.notes


def test_weights_that_leave_few_rows_are_noted():
    frame, rng = covariates(1500)
    frame["chance"] = np.where(frame.a > 1, 0.6, 0.01)
    frame["t"], frame["y"] = rng.binomial(1, frame.chance), rng.normal(size=1500)
    fitted = fit("y ~ t | a", frame, treatment="chance", folds=2)
    assert "effective rows of" in fitted.balance().notes[0]
    assert not fitted.balance("overlap").notes


def test_balance_of_a_dose(confounded_fit):
    row = confounded_fit.balance().to_frame().set_index("covariate").loc["a"]
    data = confounded_fit.estimator.problem.data.columns
    assert row.before == pytest.approx(stats.pearsonr(data.a, data.t)[0])
    assert abs(row.after) < 0.1


def test_the_main_terms_are_put_in_words(offers_fit, flat_fit):
    words = offers_fit.summary().terms.set_index(["parameter", "covariate"])["shape"]
    assert set(words["t"].index) == {"b", "region"}
    assert words["t", "b"].startswith("rises by") and "higher at north" in words["t", "region"]
    assert float(words["t", "b"].split()[2]) == pytest.approx(1, abs=0.15)
    step = words["Intercept at mean T", "c"].split()
    assert step[:2] == ["steps", "up"]
    assert_allclose([float(step[3]), float(step[5])], [2, 0.5], atol=0.2)
    assert "no clear dependence" in str(flat_fit.summary())


def test_groups_from_several_columns_a_series_or_an_array(offers, offers_fit):
    psi, high = offers_fit.debias("ate").psi, offers.b > 0
    crossed = offers_fit.debias("ate", by=["region", targets.bins("b", [0])])
    assert crossed.terms[:2] == ("t | region=east, b<=0", "t | region=east, b>0")
    assert_allclose(crossed.values[:6], psi.groupby([offers.region, high]).mean())
    dear = offers.postage > 1
    for by, term in (dear, "t | postage=True"), (dear.to_numpy(), "t | group=True"):
        assert offers_fit.debias("ate", by=by).estimate[term] == pytest.approx(psi[dear].mean())
    bands = pd.cut(offers.postage, [0, 1, 3], labels=["low", "high"])
    assert offers_fit.debias(by=bands).terms[0] == "t | postage=low"


def test_groups_that_reveal_the_treatment_or_are_misaligned_are_refused(offers, offers_fit):
    with pytest.raises(ValueError, match="by= predicts the treatment"):
        offers_fit.compare(by=offers.y > 2)
    with pytest.raises(ValueError, match="index of by differs"):
        offers_fit.compare(by=offers.region.reset_index(drop=True))


@pytest.mark.filterwarnings("error")
def test_labels_stay_text_and_plots_show_the_tables(offers):
    plt.switch_backend("agg")
    name = "<b>$\\nosuch{$</b> | _x_"
    x = pd.DataFrame({name: offers.b, "c": offers.c})
    fitted = fit(y=offers.y, t=offers.t, x=x, folds=2)
    ranking, importance, balance = fitted.ranking(), fitted.importance(), fitted.balance()
    for result in importance, balance, fitted.policy(1, depth=1):
        assert "&lt;b&gt;$" in result.to_html() and "<b>" not in result.to_html()
        assert (
            r"\$\textbackslash{}nosuch\{\$" in result.to_latex()
            and r"\| \_x\_" in result.to_markdown()
        )
    groups, bars, dots = ranking.plot()[0], importance.plot()[0], balance.plot()
    assert_allclose(groups.lines[0].get_ydata(), ranking.to_frame().estimate[:5])
    assert_allclose([bar.get_width() for bar in bars.patches], importance.to_frame().effect)
    assert_allclose(dots.lines[1].get_xdata(), balance.to_frame().after)
    for ax in groups, bars, dots:
        ax.figure.canvas.draw()
    plt.close("all")
