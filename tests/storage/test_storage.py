"""A saved fit reopens with identical answers, and a bad file or wrong code is refused."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from fixtures import saved_fits
from fixtures.samples import FORMULA, TINY_NUTS, assigned, confounded, fit, numbers, run_script
from numpy.testing import assert_allclose
from safetensors.numpy import save_file
from torch import nn

import bayesdml as bd
from bayesdml.storage import container
from bayesdml.storage.schema.priors import _ARGUMENTS, build_prior, describe_prior
from bayesdml.storage.tree import Document

ANSWERS = """
import sys
import bayesdml as bd
from fixtures.samples import confounded, numbers

def answers(fitted):
    new = confounded(5, seed=1)
    found = [numbers(fitted, "slope", "ame", "ate"), fitted.theta(new, interval=True)]
    found += [fitted.predict(new, interval="predictive"), *fitted.idata.posterior.values()]
    return repr([each.values.tolist() for each in found])

if __name__ == "__main__":
    print(answers(bd.load(sys.argv[1])), end="")
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.bayesdml"


@pytest.fixture
def saved(path, confounded_fit):
    confounded_fit.save(path)
    return path


def small(formula=FORMULA, frame=None, **keywords):
    frame = confounded(150) if frame is None else frame
    return fit(formula, frame, **{"folds": 2, "chains": 1, "draws": 50, **keywords})


def assert_same(reopened, fitted):
    pd.testing.assert_frame_equal(numbers(reopened), numbers(fitted), check_exact=True)
    pd.testing.assert_frame_equal(reopened.theta(), fitted.theta(), check_exact=True)
    assert str(reopened) == str(fitted)


def test_a_fresh_process_gives_identical_answers(saved, confounded_fit):
    here = {"__name__": "answers"}
    exec(ANSWERS, here)
    assert run_script(ANSWERS, saved) == here["answers"](confounded_fit)


def untidy():
    frame = assigned(200).rename(index="case {}".format)
    return frame.assign(region=np.resize(["north", "south", "east"], 200), w=np.exp(frame.c / 3))


def choice():
    rng = np.random.default_rng(0)
    given = {"y": rng.integers(0, 2, 150), "t": rng.normal(size=(150, 3, 2))}
    given["y"][:20], available = 2, np.arange(150)[:, None] < [150, 150, 100]
    return fit(
        **given, x=rng.normal(size=(150, 2)), available=available, family="multinomial", folds=2
    )


FITS = {
    "constant": lambda: small("y ~ t + a"),
    "nuts": lambda: small(**TINY_NUTS),
    "repeats": lambda: small(repeats=2, split="three-way"),
    "design": lambda: small(
        "y ~ t | a + region", untidy(), weights="w", cluster=np.arange(200) % 20, treatment="chance"
    ),
    "priors": lambda: small(
        priors={"t": torch.distributions.Normal(1.0, 0.3), "scale": dist.Gamma(2.0, 1.0)}
    ),
    "fixed": lambda: small(priors={"scale": 1.5}, varying={"t": "1"}),
    "options": lambda: small("y ~ t", family=bd.families.quantile(0.25)),
    "dense": lambda: small(network=[3]),
    "choice": choice,
}


@pytest.mark.parametrize("kind", FITS)
def test_every_kind_of_fit_reopens(path, kind):
    fitted = FITS[kind]()
    fitted.save(path)
    reopened = bd.load(str(path))
    assert_same(reopened, fitted)
    assert reopened.predict().equals(fitted.predict())
    assert repr(dict(reopened.estimator.problem.priors)) == repr(
        dict(fitted.estimator.problem.priors)
    )


def test_saving_a_reopened_fit_gives_the_same_contents(saved, tmp_path):
    bd.load(saved).save(tmp_path / "again")
    (body, arrays), (body_again, arrays_again) = (
        container.read(each)[1] for each in (saved, tmp_path / "again")
    )
    assert body_again == body
    np.testing.assert_equal(arrays_again, arrays)


RELEASED = Path(saved_fits.__file__).parent


@pytest.mark.parametrize(
    ("folder", "kind"),
    [
        (answers.parent.name, kind)
        for answers in sorted(RELEASED.glob("version_*/answers.json"))
        for kind in json.loads(answers.read_text())
    ],
)
def test_a_released_file_gives_its_stored_answers(folder, kind, tmp_path):
    expected = json.loads((RELEASED / folder / "answers.json").read_text())[kind]
    reopened = saved_fits.reopen(RELEASED / folder / f"{kind}.bayesdml")
    reopened.save(tmp_path / f"{kind}.bayesdml")
    for fitted in reopened, saved_fits.reopen(tmp_path / f"{kind}.bayesdml"):
        found = saved_fits.answers(fitted)
        for name, values in expected.items():
            assert_allclose(found[name], values, rtol=1e-8, err_msg=name)


def test_a_version_1_file_answers_new_targets_and_encodes_new_rows():
    expected = json.loads((RELEASED / "version_1/priors.json").read_text())
    fitted = bd.load(RELEASED / "version_1/priors.bayesdml")
    new = fitted.estimator.problem.data.columns[:3].assign(t=0.5)
    table = numbers(fitted, "slope", "ame").xs("debiased", level="method")
    found = {"debiased": table, "theta": fitted.theta(new), "predict": fitted.predict(new)}
    found["scale"] = fitted.idata.posterior["scale"][0, :3]
    for name, values in expected.items():
        assert_allclose(found[name], values, rtol=1e-8)


def student(df, name="scale"):
    def heavy_tails(eta):
        return dist.StudentT(df, eta, pyro.sample(name, dist.HalfNormal(3.0)))

    return heavy_tails


def test_a_users_family_is_passed_in_again_and_checked(path):
    fitted = small("y ~ t", family=student(4.0))
    fitted.save(path)
    assert_same(bd.load(path, family=student(4.0)), fitted)
    for family, message in (
        (None, r"bd.load\(path, family=heavy_tails\)"),
        (student(5.0), "does not give the saved fit's loss"),
        (student(4.0, "sigma"), "sigma"),
        (bd.families.Family("heavy_tails", student(4.0), quasi=True), "quasi=True"),
    ):
        with pytest.raises(ValueError, match=message):
            bd.load(path, family=family)


def power_loss(power):
    return lambda y, t, theta: (1 + (y - theta[:, 0] - theta[:, 1] * t) ** 2) ** power


def test_a_users_loss_is_passed_in_again_and_checked(path):
    fitted = small(loss=power_loss(1.0), theta_dim=2)
    fitted.save(path)
    assert_same(bd.load(path, loss=power_loss(1.0)), fitted)
    for keywords, message in (
        ({}, "your own loss"),
        ({"family": "normal"}, "made with loss="),
        ({"loss": power_loss(0.9)}, "does not give the saved fit's loss"),
    ):
        with pytest.raises(ValueError, match=message):
            bd.load(path, **keywords)


def module(width=4, activation=nn.Tanh):
    return nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), activation())


def test_a_users_module_is_passed_in_again_and_gets_the_saved_weights(path):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        fitted, blank = small(network=module()), module()
    fitted.save(path)
    assert_same(bd.load(path, network=blank), fitted)
    assert blank[0].weight.dtype == torch.float32
    for network, message in (
        (None, "network="),
        (module(width=5), "not built like"),
        (module(activation=nn.ReLU), "does not give the saved fit's θ"),
    ):
        with pytest.raises(ValueError, match=message):
            bd.load(path, network=network)


def test_a_users_transform_is_passed_in_again(path):
    def squash(values):
        return np.tanh(values)

    frame = confounded(150)
    fitted = bd.fit("y ~ t + squash(a)", frame, progress=False)
    fitted.save(path)
    assert bd.load(path, functions={"squash": squash}).predict(frame).equals(fitted.predict(frame))
    with pytest.raises(ValueError, match="functions="):
        bd.load(path)


@pytest.mark.parametrize("name", _ARGUMENTS)
def test_each_listed_prior_is_rebuilt_from_its_arguments(name):
    prior = getattr(dist, name)(*[1.5, 2.5, 3.5][: len(_ARGUMENTS[name])])
    point = torch.distributions.biject_to(prior.support)(torch.tensor(0.3))
    assert build_prior(*describe_prior(prior)).log_prob(point) == prior.log_prob(point)


class Normal(dist.Normal):
    """Shares a listed name, and could have any density."""


def test_a_prior_that_cannot_be_stored_leaves_the_old_file_whole(saved):
    before = saved.read_bytes()
    with pytest.raises(ValueError, match="prior of class Normal cannot be saved"):
        small("y ~ t", priors={"t": Normal(0.0, 1.0)}).save(saved)
    assert saved.read_bytes() == before


def test_a_full_disk_leaves_the_old_file_whole_and_nothing_else(saved, assigned_fit, monkeypatch):
    def fail(descriptor):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="No space"):
        assigned_fit.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[:100], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: b"y,t,a\n1,2,3\n", "not a file written by"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "damaged"),
        (lambda data: data.replace(b'"version":"3"', b'"version":"4"'), "version 4.*Upgrade"),
    ],
    ids=["empty", "half a header", "one byte short", "a table", "one bit", "newer"],
)
def test_a_bad_file_gets_a_clear_error(saved, spoil, message):
    saved.write_bytes(spoil(saved.read_bytes()))
    with pytest.raises(ValueError, match=message):
        bd.load(saved)


def test_another_programs_arrays_are_refused(path):
    save_file({"weight": np.ones(3)}, path)
    with pytest.raises(ValueError, match="not a file written by"):
        bd.load(path)


def test_a_missing_file_or_folder_is_named(path, confounded_fit):
    with pytest.raises(FileNotFoundError, match=r"fit\.bayesdml"):
        bd.load(path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        confounded_fit.save(path / "inner")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda model: model["problem"]["priors"].append(["t", "Delta", []]),
        lambda model: model["posterior"]["network"]["layer"].append(10**6),
        lambda model: model["splits"][0].pop("lambda"),
        lambda model: model["posterior"].update(draws={"$array": "absent"}),
    ],
)
def test_a_file_can_build_only_what_the_schema_names(saved, spoil):
    _, document = container.read(saved)
    spoil(document.body["model"])
    container.write(saved, document)
    with pytest.raises(ValueError, match="incomplete or damaged"):
        bd.load(saved)


@pytest.mark.parametrize("spoil", [lambda y: y[1:], lambda y: None])
def test_damaged_data_is_refused(saved, spoil):
    _, (body, arrays) = container.read(saved)
    changed = {**arrays, "/data/y": spoil(arrays["/data/y"])}
    container.write(saved, Document(body, {k: v for k, v in changed.items() if v is not None}))
    with pytest.raises(ValueError, match="incomplete or damaged"):
        bd.load(saved)


def test_columns_that_the_fit_did_not_use_stay_out_of_the_file(path):
    small("y ~ t", confounded(150).assign(secret="hidden text")).save(path)
    assert b"secret" not in path.read_bytes() and b"hidden text" not in path.read_bytes()
