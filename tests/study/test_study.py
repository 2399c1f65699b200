"""The simulation study. Most fits here have constant coefficients, which are quick."""

import dataclasses
import warnings
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
from matplotlib.figure import Figure

import bayesdml as bd
from bayesdml.study import Sample, Study, load_study, simulation_study
from bayesdml.study.record import Record, Row

run = partial(simulation_study, progress=False)


def line(rng, n=200, name="t"):
    """y = 2t + noise, with least squares as the rival."""
    t = rng.standard_normal(n)
    y = rng.normal(2 * t)
    (slope, _), covariance = np.polyfit(t, y, 1, cov=True)
    return Sample(
        {"y": y, "t": pd.Series(t, name=name)},
        {"slope": 2.0},
        reference={"least squares": {"slope": (slope, np.sqrt(covariance[0, 0]))}},
    )


def altered(rng, **changes):
    return dataclasses.replace(line(rng), **changes)


def results(study):
    return study.records.drop(columns="seconds")


def normal_means(rng, count, bias=0.0, se=1.0, term="t"):
    """A study whose estimates are Normal(bias, 1) around a truth of zero."""
    rows = [
        Row("slope", term, "debiased", e, se, e - 1.96 * se, e + 1.96 * se, 0, abs(e) < 1.96 * se)
        for e in rng.normal(bias, 1, count)
    ]
    return Study(tuple(Record(i, (row,), seconds=1.0) for i, row in enumerate(rows)), 0.95)


@pytest.fixture(scope="module")
def study():
    return run(line, replications=4)


def test_every_method_and_rival_is_scored_on_the_same_data(study):
    estimates = study.records.pivot(index="replication", columns="method", values="estimate")
    assert set(estimates) == {"posterior", "debiased", "corrected", "least squares"}
    np.testing.assert_allclose(estimates["debiased"], estimates["least squares"], atol=2e-3)
    assert estimates["debiased"].nunique() == 4


def test_level_sets_the_intervals_and_what_they_cover():
    records = run(line, replications=4, level=0.5).records
    normal = records[records["method"].isin(["debiased", "least squares"])]
    np.testing.assert_allclose(normal["upper"] - normal["lower"], 1.349 * normal["se"], rtol=0.01)
    assert (
        records["covered"].tolist() == ((records["lower"] <= 2) & (records["upper"] >= 2)).tolist()
    )
    assert set(records["covered"]) == {0, 1}


def test_summary_matches_theory():
    study = normal_means(np.random.default_rng(0), 20_000, bias=0.5, se=0.8)
    row = study.to_frame().iloc[0]
    # Coverage is Φ(1.568 − 0.5) − Φ(−1.568 − 0.5).
    theory = {"bias": 0.5, "rmse": 1.25**0.5, "se_ratio": 0.8, "coverage": 0.8379}
    for measure, value in theory.items():
        assert row[measure] == pytest.approx(value, abs=3 * row[f"{measure}_mcse"])
    assert row["width"] == pytest.approx(2 * 1.96 * 0.8)


def test_monte_carlo_errors_match_the_spread_between_studies():
    rng = np.random.default_rng(1)
    tables = pd.concat(normal_means(rng, 100, bias=0.5, se=0.8).to_frame() for _ in range(150))
    for measure in ("bias", "rmse", "se_ratio", "coverage"):
        assert tables[f"{measure}_mcse"].mean() == pytest.approx(tables[measure].std(), rel=0.15)


def test_results_do_not_depend_on_workers(study):
    parallel = run(lambda rng: line(rng), replications=4, n_jobs=2)
    pd.testing.assert_frame_equal(results(parallel), results(study), check_exact=True)


def test_runs_on_a_dask_cluster(study):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        remote = run(line, replications=4, n_jobs=2)
    pd.testing.assert_frame_equal(results(remote), results(study), check_exact=True)


def test_another_seed_draws_other_data(study):
    other = run(line, replications=1, seed=1)
    assert not set(other.records["estimate"]) & set(study.records["estimate"])


def test_an_interrupted_study_resumes_with_the_same_results(study, tmp_path):
    draws = []

    def interrupted(rng):
        draws.append(rng)
        if len(draws) == 4:  # after the draw that identifies the source, and two replications
            raise KeyboardInterrupt
        return line(rng)

    with pytest.raises(KeyboardInterrupt):
        run(interrupted, replications=4, folder=tmp_path)
    stopped = load_study(tmp_path)
    assert len(stopped.replications) == 2

    resumed = run(line, replications=4, folder=tmp_path)
    pd.testing.assert_frame_equal(results(resumed), results(study), check_exact=True)
    assert resumed.replications[:2] == stopped.replications  # their seconds too: not run again
    assert len(run(line, replications=1, folder=tmp_path).replications) == 1


@pytest.mark.parametrize(
    ("changed", "arguments", "options"),
    [
        ("seed", (line,), {"seed": 1}),
        ("level", (line,), {"level": 0.9}),
        ("source", (partial(line, n=201),), {}),
        ("targets", (line, "ame"), {}),
        ("measure", (line,), {"measure": lambda fit, sample: []}),
        ("fit options", (line,), {"priors": {"scale": dist.HalfNormal(3.0)}}),
    ],
)
def test_a_folder_with_other_settings_is_refused(tmp_path, changed, arguments, options):
    def usual():
        return {"replications": 1, "folder": tmp_path, "priors": {"scale": dist.HalfNormal(2.0)}}

    first = run(line, **usual())
    with pytest.raises(ValueError, match=f"differs from this one in: {changed}\\."):
        run(*arguments, **usual() | options)
    assert run(line, **usual()).replications == first.replications


def test_a_damaged_or_foreign_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="not a study's folder"):
        load_study(tmp_path)
    run(line, replications=1, folder=tmp_path)
    (tmp_path / "replication-00000.json").write_text("{")
    with pytest.raises(ValueError, match=r"replication-00000\.json' is damaged"):
        load_study(tmp_path)


def test_failures_and_warnings_are_counted(tmp_path):
    def sometimes_constant(rng):
        sample = line(rng)
        warnings.warn("a note from the source", stacklevel=1)
        if rng.random() < 0.5:
            return dataclasses.replace(sample, arguments={**sample.arguments, "t": np.ones(200)})
        return sample

    with pytest.warns(RuntimeWarning, match="of 8 replications failed"):
        study = run(sometimes_constant, replications=8)
    failed = len(study.failures)
    assert 0 < failed < 8
    assert all(error.startswith("ValueError") for error in study.failures.values())
    table = study.to_frame()
    assert set(table["failed"]) == {failed}
    assert set(table["replications"]) == {8 - failed}
    assert f"of which {failed} failed" in repr(study)
    assert "Warned (8×): a note from the source" in repr(study)


def test_a_study_in_which_all_fail_still_reports():
    with pytest.warns(RuntimeWarning, match="2 of 2"):
        study = run(line, replications=2, family="no_such_family")
    assert study.to_frame().empty
    assert "no_such_family" in repr(study)
    with pytest.raises(ValueError, match="Nothing to plot"):
        study.plot()


def test_only_terms_with_a_truth_are_scored():
    def two_treatments(rng, truth):
        t = rng.standard_normal((200, 2))
        return Sample({"y": rng.normal(t @ [1, -1]), "t": t}, truth)

    table = run(partial(two_treatments, truth={("slope", "t1"): -1}), replications=2).to_frame()
    assert set(table["term"]) == {"t1"}
    assert table["bias"].abs().max() < 0.3
    with pytest.raises(ValueError, match=r"does not name one row.*\('slope', 't0'\)"):
        run(partial(two_treatments, truth={"slope": 1}), replications=2)


def test_measure_adds_rows_from_the_same_fit():
    def measure(fit, sample):
        slope = fit.theta()["t"].iloc[0]
        labels = {"term": "", "method": "posterior"}
        return [
            {
                **labels,
                "target": "double",
                "estimate": 2 * slope,
                "truth": 4,
                "lower": 0,
                "upper": 1,
            },
            {**labels, "target": "sign", "covered": slope * sample.truth["slope"] > 0},
        ]

    study = run(line, replications=2, measure=measure)
    table = study.to_frame().query("method == 'posterior'").set_index("target")
    assert table.loc["double", "bias"] == pytest.approx(2 * table.loc["slope", "bias"], abs=0.02)
    assert table.loc[["double", "sign"], "coverage"].tolist() == [0, 1]
    assert "nan" not in repr(study)


def test_effects_give_the_error_of_theta():
    study = run(partial(altered, effects={"t": np.tile([-1.0, 5.0], 100)}), replications=2)
    assert study.effect_rmse == {"t": pytest.approx(3, abs=0.02)}


def test_a_fit_is_its_own_truth(tmp_path):
    rng = np.random.default_rng(2)
    x, t = rng.standard_normal((300, 2)), rng.standard_normal(300)
    fit = bd.fit(y=rng.normal(x[:, 0] + 2 * t), t=t, x=x, repeats=1, progress=False)
    study = run(fit, replications=3, folder=tmp_path)
    debiased = study.records.query("method == 'debiased'")
    np.testing.assert_allclose(debiased["truth"], fit.theta()["t"].mean(), atol=0.01)
    assert debiased["estimate"].nunique() == 3
    assert ((debiased["estimate"] - debiased["truth"]).abs() < 4 * debiased["se"]).all()
    assert run(fit, replications=3, folder=tmp_path).replications == study.replications
    with pytest.raises(TypeError, match="got folds"):
        run(fit, folds=3)


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        (line, {"replications": 0}, ValueError, "replications must be"),
        (line, {"seed": -1}, ValueError, "seed must be"),
        (line, {"level": 95}, ValueError, "level must be"),
        (line, {"measure": lambda fit, sample: [{"se": 1}]}, ValueError, "measure= must return"),
        ("beta", {}, TypeError, "source must be"),
        (lambda rng: {}, {}, ValueError, "must return a Sample"),
        (partial(altered, truth={"ame": 2}), {}, ValueError, "no truth for the target 'slope'"),
        (partial(altered, effects={"price": np.ones(200)}), {}, ValueError, "effects\\['price'\\]"),
    ],
)
def test_mistakes_in_the_set_up_stop_the_study(source, options, error, message):
    with pytest.raises(error, match=message):
        run(source, **options)


def test_a_study_cannot_be_changed(study):
    with pytest.raises(dataclasses.FrozenInstanceError):
        study.level = 0.5
    records = study.records
    records["estimate"] = 0.0
    assert (study.records["estimate"] != 0).all()


def test_html_escapes_names_and_messages():
    named = normal_means(np.random.default_rng(0), 3, term="<i>price</i>")
    page = Study((*named.replications, Record(3, error="<u>")), 0.95)._repr_html_()
    assert "&lt;i&gt;price" in page and "&lt;u&gt;" in page
    assert "<i>" not in page and "<u>" not in page


def test_plot_shows_each_method_against_the_nominal_level(study):
    ax = Figure().subplots()
    assert study.plot(ax=ax) is ax
    *points, nominal = ax.lines
    drawn = {point.get_label(): point.get_xdata()[0] for point in points}
    assert drawn == study.to_frame().set_index("method")["coverage"].to_dict()
    assert nominal.get_xdata()[0] == 0.95
    with pytest.raises(ValueError, match="Valid values: bias"):
        study.plot("speed")
