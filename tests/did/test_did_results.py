"""A study's printed form, tables, plots and saved file."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bayesdml as bd


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("name", ["castle_study", "confounded_study"])
def test_a_saved_study_gives_the_same_answers(request, tmp_path, name):
    study = request.getfixturevalue(name)
    study.save(tmp_path / "study.bayesdml")
    opened = bd.load(tmp_path / "study.bayesdml")
    assert isinstance(opened, bd.DiD)
    assert repr(opened) == repr(study)
    tables = (each.compare("att", "event_study").to_frame() for each in (study, opened))
    pd.testing.assert_frame_equal(*tables)
    pd.testing.assert_series_equal(study.debias().psi, opened.debias().psi)


def test_it_prints_its_design_and_joins_a_table(castle, castle_study):
    text = repr(castle_study)
    assert "balanced panel of 50 by 'sid'" in text and "11 of 'year', 2000 to 2010" in text
    other = bd.did(
        "l_homicide ~ post", castle, unit="sid", time="year", control="not_yet", progress=False
    )
    cells = bd.table([castle_study, other], digits=4).to_frame().set_index("")
    assert cells.loc["post"].tolist() == ["0.0194", "0.0174"]
    assert cells.loc["Clusters"].tolist() == ["50", "50"]


def test_groups_may_be_bins_of_a_covariate(confounded_study):
    effects = confounded_study.debias(by=bd.targets.bins("x0", 2))
    # The design's effect rises with tanh(x0).
    assert effects.values[2] > 2 * effects.errors[2]


def test_the_event_plot_draws_the_estimates_the_band_and_the_test(castle_study):
    rows = castle_study.compare("event_study").to_frame().query("method == 'debiased'")
    ax = castle_study.plot()
    assert ax.lines[0].get_xydata() == pytest.approx(rows[["term", "estimate"]].astype(float))
    assert [bar.get_y() for bar in ax.patches] == pytest.approx(rows["band_lower"].tolist())
    assert any(line.get_xydata().tolist() == [[-1, 0]] for line in ax.lines)
    assert f"p = {castle_study.pretrend_test().p_value:.2g}" in ax.get_title("left")


def test_the_other_plots(castle, castle_study, confounded_study):
    never = castle[castle.groupby("sid")["post"].transform("max") == 0]
    means = never.groupby("year")["l_homicide"].mean().to_numpy()
    lines = [line.get_ydata() for line in castle_study.plot.trends().lines]
    assert any(len(line) == len(means) and np.allclose(line, means) for line in lines)
    names = [text.get_text() for text in castle_study.plot.cohorts().get_legend().get_texts()]
    assert names[:5] == ["2006", "2007", "2008", "2009", "2010"]
    controls, adopters = (each.get_data() for each in confounded_study.plot.overlap().patches)
    assert adopters.values @ adopters.edges[1:] > controls.values @ controls.edges[1:] + 0.05
