"""θ(x), predictions, simulation and replication."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.special import expit

import bayesdml as bd
from bayesdml.analysis import draws, prediction

N = 300
QUICK = {"progress": False, "folds": 2, "repeats": 1}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=N), rng.choice(["a", "b"], N)
    t = 5 + 0.5 * x + rng.normal(size=N)
    y = 1 + x + (2 + x) * t + rng.normal(size=N)
    count = rng.poisson(np.exp(0.3 * t))
    index = pd.MultiIndex.from_arrays([rng.integers(0, 9, N), group], names=["firm", "kind"])
    columns = {"y": y, "t": t, "x": x, "group": group, "count": count}
    return pd.DataFrame({**columns, "site": rng.integers(0, 30, N)}, index=index)


@pytest.fixture(scope="module")
def fit(data):
    return bd.fit("y ~ t | x + group", data, **QUICK)


@pytest.fixture(scope="module")
def counts(data):
    return bd.fit("count ~ t", data, family="poisson", **QUICK)


def test_theta_is_in_the_datas_units_and_keeps_the_index(fit, data):
    theta = fit.theta()
    assert list(theta) == ["Intercept", "t"]
    assert theta.index.equals(data.index) and theta.index.names == data.index.names
    assert np.abs(theta["t"] - (2 + data["x"])).mean() < 0.15
    np.testing.assert_allclose(fit.predict(), theta["Intercept"] + theta["t"] * data["t"])
    pd.testing.assert_frame_equal(fit.theta(data[["group", "x"]]), theta)


def test_draws_have_the_reported_mean_and_interval(fit, data):
    rows = data.head(4)
    drawn, table = fit.theta(rows, draws=True)["t"], fit.theta(rows, interval=True, level=0.5)["t"]
    assert drawn.shape == (4, 2_000) and fit.predict(rows, draws=7).shape == (4, 7)
    np.testing.assert_allclose(drawn.mean(axis=1), table["estimate"])
    ends = np.quantile(drawn, [0.25, 0.75], axis=1).T
    assert (np.abs(ends - table[["lower", "upper"]]).max(axis=1) < 0.15 * drawn.std(axis=1)).all()


@pytest.mark.parametrize("name", ["fit", "counts"])
@pytest.mark.parametrize("interval", ["credible", "predictive"])
def test_one_row_equals_that_row_in_a_batch(request, name, interval, data):
    model, options = request.getfixturevalue(name), {"interval": interval, "quantiles": [0.3]}
    batch = model.predict(data.head(9), **options)
    assert list(batch) == ["estimate", "lower", "upper", "q0.3"]
    pd.testing.assert_frame_equal(model.predict(data.iloc[[6]], **options), batch.iloc[[6]])


def test_chunks_do_not_change_answers(fit, data, monkeypatch):
    whole = fit.predict(data, interval="credible")
    monkeypatch.setattr("bayesdml._util.runtime.CHUNK_ELEMENTS", 500)
    pd.testing.assert_frame_equal(fit.predict(data, interval="credible"), whole)


def test_predictive_intervals_match_least_squares(data):
    import statsmodels.formula.api as smf

    rows = data.head(5)
    exact = smf.ols("y ~ t + x", data.reset_index()).fit().get_prediction(rows).summary_frame()
    model = bd.fit("y ~ t + x", data, **QUICK)
    for interval, prefix in ("credible", "mean"), ("predictive", "obs"):
        ends = exact[[f"{prefix}_ci_lower", f"{prefix}_ci_upper"]].to_numpy()
        found = model.predict(rows, interval=interval)[["lower", "upper"]].to_numpy()
        assert (np.abs(found - ends) < 0.05 * np.diff(ends)).all()


def test_quantiles_of_counts_are_counts(counts, data):
    table = counts.predict(data.head(20), quantiles=[0.5, 0.9])
    assert not (table[["q0.5", "q0.9"]] % 1).any(axis=None)
    assert np.abs(table["q0.9"] - stats.poisson.ppf(0.9, table["estimate"])).mean() <= 0.3


def test_t_replaces_the_treatment(fit, data):
    np.testing.assert_allclose(fit.predict(t=1) - fit.predict(data, t=0), fit.theta()["t"])


def test_arrays_with_an_offset(data):
    t, x, offset = data["t"].to_numpy(), data[["x"]].to_numpy(), np.linspace(0, 1, N)
    model = bd.fit(y=data["count"].to_numpy(), t=t, x=x, offset=offset, family="poisson", **QUICK)
    np.testing.assert_allclose(model.predict(t=t, x=x, offset=offset), model.predict())
    np.testing.assert_allclose(model.predict(offset=offset + 1), np.e * model.predict())
    np.testing.assert_allclose(model.predict(t=t), model.predict())
    np.testing.assert_allclose(model.theta(x=x[:3]), model.theta()[:3])


def test_a_choice_gives_shares():
    rng = np.random.default_rng(1)
    t = rng.normal(size=(N, 3, 1))
    y = (-t[..., 0] + rng.gumbel(size=(N, 3))).argmax(1)
    model = bd.fit(y=y, t=t, family="multinomial", **QUICK)
    shares = model.predict()
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    np.testing.assert_allclose(shares.mean(), np.bincount(y) / N, atol=0.01)
    table = model.predict(t=t[:2], interval="credible")
    np.testing.assert_allclose(table.xs("estimate", axis=1, level=1), shares[:2])
    assert set(model.simulate()) == set(shares)
    with pytest.raises(ValueError, match="no predictive intervals"):
        model.predict(interval="predictive")


def test_binomial_quantiles_are_proportions_like_the_mean(data):
    y = np.random.default_rng(2).binomial(50, expit(data["x"]))
    model = bd.fit("y ~ x", data.assign(y=y, n=50), family="binomial", trials="n", **QUICK)
    table = model.predict(data.head(5), trials=np.full(5, 200), quantiles=0.5)
    np.testing.assert_allclose(table["q0.5"], table["estimate"], atol=0.01)


def test_a_varying_global_has_a_column(data):
    noise = np.random.default_rng(3).normal(size=N) * np.exp(0.7 * data["x"])
    noisy = data.assign(y=data["t"] + noise)
    theta = bd.fit("y ~ t | x", noisy, varying={"scale": "x"}, **QUICK).theta()
    assert np.abs(np.log(theta["scale"]) - 0.7 * data["x"]).mean() < 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interval": "confidence"}, "'credible', 'predictive' or None; got 'confidence'"),
        ({"quantiles": [50]}, "strictly between 0 and 1"),
        ({"quantiles": "median"}, "strictly between 0 and 1"),
        ({"level": 95}, "level must be between"),
        ({"draws": 5_000}, "from 1 to this fit's 2,000; got 5000"),
        ({"draws": True, "interval": "credible"}, "not both"),
        ({"new_data": {"t": 1.0, "x": 0.0}}, "missing columns.*'group'"),
        ({"new_data": {"t": 1.0, "x": 0.0, "group": "c"}}, "'c'"),
    ],
)
def test_bad_requests_are_named(fit, options, message):
    with pytest.raises(ValueError, match=message):
        fit.predict(**options)


def test_too_many_values_are_refused_before_any_work(fit, counts, data, monkeypatch):
    many = data.iloc[np.zeros(60_000, dtype=int)]
    monkeypatch.setattr(prediction, "over_rows", None)
    with pytest.raises(
        ValueError, match=f"60,000 rows × 2,000 draws.*{draws.MAX_KEPT:,}.*draws=50"
    ):
        fit.predict(many, draws=True)
    with pytest.raises(ValueError, match="at most 50,000 rows; got 60,000"):
        counts.predict(many, interval="predictive")


def test_answers_leave_the_fit_and_torch_as_they_were(fit, counts, data):
    state, before = torch.get_rng_state(), fit.theta().copy()
    changed = fit.theta()
    changed.iloc[:] = 0.0
    changed.index.names = ["a", "b"]
    counts.predict(data.head(2), interval="predictive")
    fit.simulate()
    pd.testing.assert_frame_equal(fit.theta(), before)
    assert torch.equal(torch.get_rng_state(), state)


def test_simulated_outcomes_follow_the_fit(fit):
    outcomes = fit.simulate(1)
    assert outcomes.equals(fit.simulate(1)) and not outcomes.equals(fit.simulate(2))
    assert (outcomes - fit.predict()).std() == pytest.approx(1, abs=0.15)
    with pytest.raises(ValueError, match="seed must be a whole number"):
        fit.simulate(-1)


def test_a_replicate_recovers_the_plug_in_truth(fit):
    truth = fit.plug_in("slope", "ate")
    assert truth["slope", "t"] == pytest.approx(fit.theta()["t"].mean())
    assert truth["ate", "t"] == pytest.approx(truth["slope", "t"])
    again = fit.replicate(1).debias()
    assert 0 < abs(again.estimate - truth["slope", "t"]) < 3 * again.se


def test_a_replicate_resamples_whole_clusters(data):
    model = bd.fit("y ~ t + site", data, cluster="site", **QUICK)
    copy = model.replicate(0).estimator.problem.data
    sites = copy.columns["site"].groupby(copy.cluster)
    assert (sites.nunique() == 1).all() and sites.ngroups == 30 > copy.columns["site"].nunique()
    np.testing.assert_array_equal(sites.size(), data["site"].value_counts()[sites.first()])
    assert model.replicate(0).debias().estimate.equals(model.replicate(0).debias().estimate)


def test_a_replicate_is_censored_like_the_data(data):
    rng = np.random.default_rng(4)
    duration, limit = np.exp(data["x"] + rng.normal(size=N)), rng.exponential(3, N)
    frame = data.assign(y=np.minimum(duration, limit), cut=duration > limit)
    model = bd.fit("y ~ x", frame, family="lognormal", censored="cut", **QUICK)
    share = model.replicate(0).estimator.problem.data.censored.mean()
    assert share == pytest.approx(frame["cut"].mean(), abs=0.08)


def test_a_replicate_keeps_each_rows_known_propensity(data):
    chance = expit(data["x"])
    frame = data.assign(t=np.random.default_rng(5).binomial(1, chance))
    again = bd.fit("y ~ t | x", frame, treatment=chance, **QUICK).replicate(0)
    found = again.debias()
    assert found.regime == "A"
    expected = expit(again.estimator.problem.data.x[:, 0])
    np.testing.assert_allclose(found.diagnostics.raw_propensities[:, 1], expected)
