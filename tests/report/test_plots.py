"""What each plot draws, against the tables and data that it stands for, and its layout."""

from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from fixtures.samples import FORMULA, TINY_NUTS, assigned, confounded, covariates, fit
from matplotlib.text import Text
from scipy.special import expit, logit
from statsmodels.duration.survfunc import SurvfuncRight

import bayesdml as bd
from bayesdml import targets

# Matplotlib cannot parse what lies between the dollar signs, so drawing fails if it tries.
PRICE = "_price in $\\nosuch{$ per unit, after the loyalty discount and the regional tax"
SPEND = "average monthly spend in $^^$ on groceries and on other household essentials"
REGIONS = ["East and the outlying islands of the archipelago", "North $_$", "_South"]


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def wordy():
    frame = confounded()
    x = pd.DataFrame({SPEND: frame.b, "region": np.resize(REGIONS, len(frame))})
    return fit(y=frame.y.rename("_revenue in $}$"), t=frame.t.rename(PRICE), x=x, folds=2)


@pytest.fixture(scope="module")
def constant():
    return fit("y ~ t", confounded())


def texts(ax):
    """Every label of the axes, unwrapped."""
    return [" ".join(each.get_text().split()) for each in ax.findobj(Text)]


def lines(ax, **style):
    return [line for line in ax.lines if all(plt.getp(line, k) == v for k, v in style.items())]


def rows(report, method):
    return report.to_frame().query("method == @method")


def test_the_forest_draws_the_tables_numbers(confounded_fit):
    report = confounded_fit.compare("slope", "ame", by=targets.bins("b", 2), level=0.8)
    for ax, target in zip(report.plot(), ("slope", "ame"), strict=True):
        for i, method in enumerate(("posterior", "debiased", "corrected")):
            own = rows(report, method).query("target == @target")
            np.testing.assert_array_equal(ax.lines[i].get_xdata(), own["estimate"])
            ends = np.array(ax.collections[i].get_segments())[..., 0]
            np.testing.assert_array_equal(ends, own[["lower", "upper"]])
        assert [tick.get_text() for tick in ax.get_yticklabels()] == list(own["term"])
        assert {f"{target}: 80% intervals", own["scale"].iloc[0]} <= set(texts(ax))


def test_the_density_is_that_of_the_plain_posterior(confounded_fit):
    report = confounded_fit.compare()
    x, y = report.plot().collections[-1].get_paths()[0].vertices.T
    height, draws = y.max() - y, report.draws()["t"]
    mean = np.average(x, weights=height)
    assert mean == pytest.approx(draws.mean(), abs=0.1 * draws.std())
    assert np.average((x - mean) ** 2, weights=height) == pytest.approx(draws.var(), rel=0.2)


def test_axes_are_shared_or_one_for_each_target(confounded_fit):
    report, (_, given) = confounded_fit.compare("slope", "ame"), plt.subplots(3)
    assert list(report.plot(given[:2])) == list(given[:2])
    assert report.plot(given[2]) is given[2]
    assert [tick.get_text()[:3] for tick in given[2].get_yticklabels()] == ["slo", "ame"]
    assert len(plt.get_fignums()) == 1
    assert "ame: 95% intervals" in texts(report.plot(target="ame"))
    with pytest.raises(ValueError, match="has 3 axes; pass one, or 2"):
        report.plot(given)
    with pytest.raises(TypeError, match=r"Axes.*got Figure"):
        confounded_fit.plot.elbo(ax=plt.figure())


def test_a_curve_has_its_grid_its_band_and_its_extrapolation(confounded_fit):
    grid = [1.5, -1e-5, -1.0, 40.0]
    ax = confounded_fit.plot.dose_response(grid)
    table = rows(confounded_fit.compare(targets.dose_response(grid)), "debiased")
    table = table.assign(x=grid).sort_values("x")
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), table[["x", "estimate"]])
    for shade, ends in zip(ax.collections, ("", "band_"), strict=True):
        drawn = set(shade.get_paths()[0].vertices[:, 1])
        assert drawn == {*table[f"{ends}lower"], *table[f"{ends}upper"]}
    assert list(lines(ax, marker="x")[0].get_xdata()) == [40.0]
    assert ax.get_xlabel() == "t"


@pytest.mark.parametrize(("method", "count"), [("debiased", 1), ("posterior", 1), ("all", 3)])
def test_every_curve_is_labelled(confounded_fit, method, count):
    report = confounded_fit.compare(targets.dose_response())
    ax = report.plot(method=method)
    names = [text.get_text() for text in ax.get_legend().get_texts()][:count]
    assert len(ax.lines) == count
    for line, name in zip(ax.lines, names, strict=True):
        np.testing.assert_array_equal(line.get_ydata(), rows(report, name)["estimate"])


def test_titles_stay_apart_in_subplots(confounded_fit):
    figure, given = plt.subplots(2, 2, figsize=(8, 6))
    plot = confounded_fit.plot
    for draw, ax in zip(
        (plot.influence, plot.effects, plot.overlap, plot), given.flat, strict=True
    ):
        draw(ax=ax)
    figure.canvas.draw()
    for left, right in given:
        assert left._left_title.get_window_extent().x1 < right.get_window_extent().x0


def test_censored_durations_are_checked_by_kaplan_meier():
    frame, rng = covariates(400)
    frame["t"] = frame.index % 2
    full, limit = np.exp(frame.t) * rng.weibull(1.5, 400), rng.exponential(2, 400)
    frame["y"] = np.minimum(full, limit)
    ax = fit("y ~ t", frame, family="weibull", censored=full > limit).plot.predictive()
    for arm, line in enumerate(lines(ax, linewidth=2)):
        own = frame.t == arm
        peer = SurvfuncRight(frame.y[own], (full <= limit)[own])
        drawn = np.interp(peer.surv_times, *line.get_data())
        np.testing.assert_allclose(drawn, peer.surv_prob)
        simulated = lines(ax, color=f"C{arm}", linewidth=0.8)
        times, mean = simulated[0].get_xdata(), np.mean([s.get_ydata() for s in simulated], 0)
        np.testing.assert_allclose(mean, np.exp(-((times / np.exp(arm)) ** 1.5)), atol=0.08)
    assert arm == 1


def test_each_fit_gets_a_curve(confounded_fit, constant):
    report = bd.compare({"neural": confounded_fit, "plain": constant}, targets.dose_response())
    ax = report.plot()
    drawn = np.concatenate([line.get_ydata() for line in ax.lines])
    np.testing.assert_array_equal(drawn, rows(report, "debiased")["estimate"])
    assert {"neural", "plain"} <= set(texts(ax))


def test_two_points_are_a_forest_and_not_a_curve(assigned_fit):
    ticks = assigned_fit.plot.dose_response().get_yticklabels()
    assert [tick.get_text() for tick in ticks] == ["t=0", "t=1"]


def test_the_effect_along_a_covariate_follows_the_truth(confounded_fit):
    ax = confounded_fit.plot.effect("b", df=2)
    b, effect = ax.lines[0].get_data()
    np.testing.assert_allclose(effect, 1 + b / 2, atol=0.35)
    own = confounded_fit.theta()["t"].set_axis(confounded().b)
    x, y = np.asarray(ax.collections[-1].get_offsets()).T
    assert len(x) > 300
    np.testing.assert_array_equal(y, own[x])


def test_the_effect_by_a_covariate_with_levels_is_a_forest(wordy):
    assert {f"{PRICE} | region={name}" for name in REGIONS} <= set(
        texts(wordy.plot.effect("region"))
    )


def test_the_effect_along_a_computed_term_but_not_a_date():
    frame = confounded().assign(day=pd.date_range("2020-01-01", periods=400))
    fitted = fit("y ~ t | np.tanh(b) + day", frame, folds=2)
    x = fitted.plot.effect("np.tanh(b)").lines[0].get_xdata()
    np.testing.assert_allclose(x[[0, -1]], np.tanh(frame.b).quantile([0.05, 0.95]))
    with pytest.raises(ValueError, match=r"'day' holds dates.*numeric column"):
        fitted.plot.effect("day")


def test_the_distribution_of_effects(confounded_fit, constant):
    ax, effects = confounded_fit.plot.effects(), confounded_fit.theta()["t"]
    shares, edges, _ = ax.patches[0].get_data()
    np.testing.assert_allclose(shares * len(effects), np.histogram(effects, edges)[0])
    assert shares.sum() == pytest.approx(1)
    assert ax.lines[0].get_xdata()[0] == pytest.approx(effects.mean())
    assert "t: the fit finds the same effect in every row" in texts(constant.plot.effects())


def test_overlap_shows_the_known_propensities():
    frame = assigned()
    ax = fit(FORMULA, frame, treatment="chance", folds=2).plot.overlap()
    for patch, value in zip(ax.patches, (1, 0), strict=True):
        heights, edges, _ = patch.get_data()
        odds = logit(frame.chance[frame.t == value])
        np.testing.assert_allclose(heights, np.histogram(odds, logit(edges), density=True)[0])
    assert ax.get_xscale() == "logit"


def test_overlap_of_a_continuous_treatment(confounded_fit):
    expected, observed = np.asarray(confounded_fit.plot.overlap().collections[0].get_offsets()).T
    np.testing.assert_array_equal(observed, confounded().t)
    assert (expected - 0.7 * confounded().a).std() < 0.35


def test_curvature_counts_every_row(confounded_fit):
    ax, diagnostics = confounded_fit.plot.curvature(), confounded_fit.debias().diagnostics
    counts, edges, _ = ax.patches[0].get_data()
    np.testing.assert_array_equal(counts, np.histogram(diagnostics.eigenvalues[:, 0], edges)[0])
    assert counts.sum() == 400 and ax.lines[0].get_xdata()[0] == diagnostics.floor


def test_influence_names_a_planted_outlier_among_many_rows():
    frame = confounded(8_000).rename(index="r{}".format)
    frame.loc["r77", ["t", "y"]] = 3.0, 500.0
    fitted = fit("y ~ t", frame)
    ax = fitted.plot.influence()
    assert ax.get_legend().get_texts()[1].get_text().startswith("row r77: +")
    assert tuple(ax.lines[1].get_xydata()[0]) == (77, fitted.debias().psi["r77"])
    assert len(ax.collections[0].get_offsets()) < 4_000


def test_the_elbo_trace(constant):
    np.testing.assert_array_equal(
        constant.plot.elbo().lines[0].get_ydata(), constant.estimator.posterior.elbo
    )
    with pytest.raises(ValueError, match=r"az\.plot_trace"):
        fit("y ~ t", confounded(), **TINY_NUTS).plot.elbo()


@pytest.mark.parametrize(("family", "fits"), [("negbin", True), ("poisson", False)])
def test_the_predictive_check_exposes_overdispersion(family, fits):
    frame, rng = covariates(1_000)
    frame["y"] = rng.poisson(rng.gamma(1, 3 * np.exp(0.2 * frame.a)))
    *simulated, observed = fit("y ~ a", frame, family=family).plot.predictive().patches
    zeros = [patch.get_data().values[0] for patch in simulated]
    assert observed.get_data().values[0] == (frame.y == 0).mean()
    assert (min(zeros) < (frame.y == 0).mean() < max(zeros)) == fits


def test_the_prior_predictive_is_wider_than_the_posteriors(constant):
    def spread(prior):
        *simulated, _ = constant.plot.predictive(prior=prior).patches
        return np.std([patch.get_data().values.argmax() for patch in simulated])

    assert spread(True) > 2 * spread(False)


@pytest.mark.parametrize("family", ["logit", "fractional_logit"])
def test_a_mean_model_is_checked_by_its_means(family):
    frame, rng = covariates(600)
    frame["y"] = rng.binomial(1, expit(frame.a))
    fitted = fit("y ~ a", frame, family=family)
    means = frame.assign(fitted=fitted.predict())
    expected = means.groupby(pd.qcut(means.fitted, 12), observed=True)[["fitted", "y"]].mean()
    np.testing.assert_allclose(fitted.plot.predictive().lines[0].get_xydata(), expected)


PLOTS = {
    "intervals": lambda fitted: fitted.plot("slope", "ame")[0],
    "groups": lambda fitted: fitted.plot(by="region"),
    "fits": lambda fitted: bd.compare({"$_$": fitted, "_b": fitted}).plot(),
    "effects": lambda fitted: fitted.plot.effects(),
    "effect": lambda fitted: fitted.plot.effect(SPEND),
    "dose_response": lambda fitted: fitted.plot.dose_response(),
    "curves": lambda fitted: fitted.plot(targets.dose_response(), by="region"),
    "overlap": lambda fitted: fitted.plot.overlap(),
    "influence": lambda fitted: fitted.plot.influence(),
    "predictive": lambda fitted: fitted.plot.predictive(),
}


def assert_legible(ax):
    """Nothing is cut off, the data keep their room, and no two rows' labels touch or coincide."""
    figure = ax.figure
    figure.canvas.draw()
    drawn, page = figure.get_tightbbox(), figure.bbox_inches.padded(0.02)
    assert page.contains(*drawn.min) and page.contains(*drawn.max)
    assert ax.get_position().width > 0.35
    ticks = ax.get_yticklabels()
    assert len({tick.get_text() for tick in ticks}) == len(ticks)
    assert not any(a.overlaps(b) for a, b in pairwise(t.get_window_extent() for t in ticks))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", PLOTS)
def test_long_names_stay_plain_and_on_the_page(wordy, name):
    assert_legible(PLOTS[name](wordy))


def test_many_terms_stay_legible():
    frame = confounded().assign(arm=np.resize([f"{SPEND} {i:02} {PRICE}" for i in range(25)], 400))
    ax = fit("y ~ arm", frame).plot()
    assert len(ax.get_yticklabels()) == 24
    assert_legible(ax)


def test_the_legend_stays_on_a_figure_with_no_layout(confounded_fit):
    assert_legible(confounded_fit.plot.influence(ax=plt.subplots()[1]))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda plot: plot.effects("price"), "no term 'price'.*'Intercept', 't'"),
        (lambda plot: plot.effect("age"), "'age'"),
        (lambda plot: plot.overlap(), "constant, so it has no overlap"),
        (lambda plot: plot.curvature(), "constant, so it has no Λ"),
    ],
)
def test_what_cannot_be_plotted_is_refused_with_no_figure_left(constant, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(constant.plot)
    assert not plt.get_fignums()
