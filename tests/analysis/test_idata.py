"""ArviZ groups, and the Pyro model behind them."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import Predictive
from scipy import stats

import bayesdml as bd
from bayesdml.analysis.idata import arviz

N = 200
QUICK = {"progress": False, "folds": 2, "repeats": 1, "chains": 2}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=N), 3 + rng.normal(size=N)
    y = 2 * x + (1 + x) * t + 2 * rng.normal(size=N)
    return pd.DataFrame({"y": y, "t": t, "x": x}, index=[f"r{i}" for i in range(N)])


@pytest.fixture(scope="module")
def svi(data):
    return bd.fit("y ~ t | x", data, priors={"t": dist.Uniform(-3.0, 4.0)}, draws=200, **QUICK)


@pytest.fixture(scope="module")
def nuts(data):
    return bd.fit("y ~ t + x", data, method="nuts", draws=60, warmup=30, **QUICK)


@pytest.fixture(scope="module")
def full(svi):
    return svi.to_idata("slope", log_likelihood=True, posterior_predictive=True, prior=True)


def test_the_posterior_is_in_natural_units(svi, data):
    posterior = svi.idata["posterior"]
    assert posterior["mean_theta"].dims == ("chain", "draw", "term")
    means = posterior["mean_theta"].mean(["chain", "draw"]).to_series()
    np.testing.assert_allclose(means[["Intercept", "t"]], svi.theta().mean())
    assert float(posterior["scale"].mean()) == pytest.approx(2, abs=0.3)
    assert svi.idata["observed_data"]["y"].sel(row="r7") == data["y"]["r7"]


def test_changing_idata_leaves_the_fit_whole(nuts):
    names = ("posterior", "sample_stats", "observed_data", "corrected")
    first = nuts.to_idata("slope")
    arrays = {(g, v): first[g][v].to_numpy() for g in names for v in first[g].data_vars}
    kept = {key: values.copy() for key, values in arrays.items()}
    for values in arrays.values():
        values[...] = 1
    second = nuts.to_idata("slope")
    for (group, name), values in kept.items():
        np.testing.assert_array_equal(second[group][name], values)


def test_a_target_has_every_draw_in_order(nuts, svi, full):
    posterior = nuts.to_idata("slope")["posterior"]
    np.testing.assert_allclose(posterior["slope"], posterior["mean_theta"][..., 1:])
    corrected = svi.compare().draws(method="corrected")
    np.testing.assert_array_equal(full["corrected"]["slope"][0], corrected)
    with pytest.raises(ValueError, match="'slope' is taken"):
        svi.to_idata("slope", "slope")


def test_pointwise_groups_follow_the_draws(svi, full, data):
    mean = svi.predict(draws=True).to_numpy().T.reshape(2, -1, N)
    scale = full["posterior"]["scale"].to_numpy()[..., None]
    np.testing.assert_allclose(
        full["log_likelihood"]["y"], stats.norm.logpdf(data["y"], mean, scale)
    )
    noise = (full["posterior_predictive"]["y"].to_numpy() - mean) / scale
    assert abs(noise.mean()) < 0.02 and abs(noise.std() - 1) < 0.02


def test_prior_draws_follow_the_stated_prior(svi, full):
    slope = full["prior"]["mean_theta"].sel(term="t").to_numpy().ravel()
    assert stats.kstest(slope, stats.uniform(-3, 7).cdf).pvalue > 0.001
    assert full["prior_predictive"]["y"].shape == (1, 500, N)
    state = torch.get_rng_state()
    np.testing.assert_array_equal(
        svi.to_idata(prior=True)["prior"]["scale"], full["prior"]["scale"]
    )
    assert torch.equal(torch.get_rng_state(), state)


def test_arviz_reads_it(nuts, full):
    az, idata = arviz(), nuts.idata
    assert {"mean_theta[t]", "scale"} <= set(az.summary(idata).index)
    table = nuts.summary().to_frame().set_index("parameter")
    assert float(az.rhat(idata)["scale"]) == pytest.approx(table["r_hat"]["scale"])
    assert float(az.ess(idata)["scale"]) == pytest.approx(table["ess_bulk"]["scale"])
    assert idata["sample_stats"]["diverging"].shape == (2, 60)
    assert list(az.summary(full, group="corrected", kind="stats").index) == ["slope[t]"]
    loo = az.loo(full)
    elpd = loo.elpd_loo if az.__version__.startswith("0.") else loo.elpd
    assert elpd / N == pytest.approx(-stats.norm(0, 2).entropy(), abs=0.15)


def test_the_trace_plot_draws_each_chain(nuts):
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    arviz().plot_trace(nuts.idata, var_names=["scale"], backend="matplotlib")
    traces = [line.get_ydata() for ax in plt.gcf().axes for line in ax.lines]
    plt.close("all")
    for chain in nuts.idata["posterior"]["scale"].to_numpy():
        assert any(np.array_equal(chain, trace) for trace in traces)


@pytest.mark.parametrize("levels", [1, 2])
def test_any_index_gives_unique_row_labels(data, levels):
    index = np.zeros(N) if levels == 1 else pd.MultiIndex.from_product([range(N // 2), [1, 2]])
    model = bd.fit("y ~ t", data.set_axis(index), draws=20, **QUICK)
    assert len(set(model.idata["observed_data"]["row"].to_numpy())) == N


@pytest.mark.parametrize(
    "index",
    [
        pd.period_range("2000-01", periods=N, freq="M"),
        pd.date_range("2000-01-01", periods=N, tz="Europe/Paris"),
        pd.interval_range(0, N),
    ],
    ids=["period", "zone", "interval"],
)
def test_any_index_and_a_ratio_can_be_written_as_netcdf(data, index, tmp_path):
    model = bd.fit("y ~ t", data.set_axis(index), draws=20, **QUICK)
    model.to_idata(bd.targets.ratio("slope", "ame")).to_netcdf(tmp_path / "fit.nc")
    reopened = arviz().from_netcdf(tmp_path / "fit.nc")
    assert reopened["observed_data"]["y"].sel(row=str(index[3])) == data["y"].iloc[3]
    assert "slope over ame" in reopened["posterior"]


def test_nuts_records_the_energy(nuts):
    found = nuts.idata["sample_stats"]
    energy, lp = found["energy"].to_numpy(), found["lp"].to_numpy()
    # A trajectory starts from the last draw, with half a χ² on the 4 parameters as kinetic energy.
    assert stats.kstest(2 * (energy[:, 1:] + lp[:, :-1]).ravel(), stats.chi2(4).cdf).pvalue > 0.001


def test_refusals(data, svi, monkeypatch):
    quasi = bd.fit("y ~ t", data, family="quantile", draws=20, **QUICK)
    with pytest.raises(ValueError, match="'quantile' is a quasi-likelihood"):
        quasi.to_idata(log_likelihood=True)
    monkeypatch.setattr("bayesdml.analysis.draws.MAX_KEPT", 1_000)
    with pytest.raises(ValueError, match=r"200 rows × 400 draws is 80,000 values.*limit is 1,000"):
        svi.to_idata(log_likelihood=True)


def test_pyro_renders_the_model(svi):
    source = pyro.render_model(svi.model).source
    assert all(
        f"{site} -> y" in source for site in ('"Intercept at mean T"', "t", "scale", "weights")
    )


@pytest.mark.parametrize("parallel", [False, True])
def test_predictive_runs_the_model(svi, parallel):
    sites = Predictive(svi.model, num_samples=3, parallel=parallel)(observe=False)
    assert sites["y"].shape == (3, N) and len(sites["y"][:, 0].unique()) == 3
