"""Mistakes in a family's inputs get their true cause before any training."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from fixtures.samples import confounded, fit
from numpy.testing import assert_allclose

import bayesdml as bd
from bayesdml.core.problem import pose
from bayesdml.data import prepare
from bayesdml.families.distributions import ShiftedGamma
from bayesdml.families.handlers import numbers_like, own_copy

EXPOSURES = {
    "days in a year": lambda rng: rng.integers(1, 366, 2000),
    "days in a week": lambda rng: rng.integers(1, 8, 2000),
    "years": lambda rng: rng.uniform(0.2, 6, 2000),
    "people": lambda rng: rng.lognormal(8, 1.2, 2000),
}


def posed(exposure, offset, power=1.0, family="poisson"):
    rng = np.random.default_rng(1)
    t = rng.normal(size=2000)
    y = rng.poisson(2 * (exposure / exposure.mean()) ** power * np.exp(0.3 * t))
    y = np.minimum(y, 1) if family == "logit" else y
    return pose(
        prepare(y=y, t=t, offset=offset), bd.families.resolve(family), {}, torch.device("cpu")
    )


@pytest.mark.parametrize("kind", EXPOSURES)
@pytest.mark.parametrize("family", ["poisson", "negbin"])
def test_an_exposure_without_its_log_is_refused(kind, family):
    exposure = EXPOSURES[kind](np.random.default_rng(0))
    with pytest.raises(ValueError, match=r"exposure without its log.*np\.log\(exposure\)"):
        posed(exposure, exposure, family=family)
    posed(exposure, exposure - exposure.mean(), family=family)


def test_days_as_log_odds_are_refused():
    days = EXPOSURES["days in a year"](np.random.default_rng(0))
    with pytest.raises(ValueError, match="exposure without its log"):
        posed(days, days, family="logit")


@pytest.mark.parametrize("kind", EXPOSURES)
@pytest.mark.parametrize("power", [0, 0.5, 1, 1.3])
def test_a_log_exposure_passes_even_where_the_outcome_is_not_in_proportion(kind, power):
    exposure = EXPOSURES[kind](np.random.default_rng(0))
    posed(exposure, np.log(exposure), power)


def test_one_wild_outcome_does_not_set_the_scale_of_a_quantile_with_its_own_smoothing():
    frame = confounded().assign(y=lambda f: f.t + np.exp(f.b))
    family = bd.families.quantile(0.5, smoothing=0.3)
    clean = fit("y ~ t", frame, family=family).debias()
    frame.loc[frame.y.idxmax(), "y"] = 1e6
    wild = fit("y ~ t", frame, family=family).debias()
    assert_allclose(wild.values, clean.values, atol=0.5 * clean.errors[0])
    assert_allclose(wild.errors, clean.errors, rtol=0.3)


def test_rules_of_thumb_do_not_run_again_on_a_saved_fit(tmp_path, monkeypatch):
    frame = confounded(100)
    frame.loc[0, "y"] = 1e3
    with monkeypatch.context() as earlier:
        earlier.setattr("bayesdml.families.binding.outlier_proof_scale", lambda *_: {})
        fitted = fit("y ~ t", frame, family=bd.families.quantile(0.5, smoothing=0.3))
    fitted.save(tmp_path / "fit")
    assert bd.load(tmp_path / "fit").debias().values == fitted.debias().values


def test_a_pyro_param_is_refused_and_leaves_nothing_in_the_store(no_training):
    def own(eta):
        return dist.Normal(eta, pyro.param("noise", torch.tensor(1.0)))

    with pytest.raises(ValueError, match=r"pyro\.param\('noise'\).*pyro\.sample\('noise', prior"):
        fit("y ~ t", confounded(), family=own)
    assert "noise" not in pyro.get_param_store()


def test_priors_follow_the_data_to_its_device():
    elsewhere = torch.zeros(1, dtype=torch.float64, device="meta")
    with numbers_like(elsewhere), pyro.validation_enabled(False):
        assert ShiftedGamma(2.0, 0.1, shift=2.0).base_dist.rate.is_meta
    given = dist.InverseGamma(2.0, 1.0)
    assert own_copy(given, elsewhere).base_dist.rate.is_meta
    assert not given.base_dist.rate.is_meta


def test_a_prior_that_has_been_used_can_be_copied():
    at = torch.tensor(2.0, dtype=torch.float64)
    inverse = dist.transforms.AffineTransform(torch.tensor(1.0), torch.tensor(2.0)).inv
    for used in dist.LogNormal(0.0, 1.0), dist.TransformedDistribution(dist.Normal(0, 1), inverse):
        density = used.log_prob(at)
        assert own_copy(used, at).log_prob(at) == pytest.approx(density)
