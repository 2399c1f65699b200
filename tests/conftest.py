"""Fits that several test files read. A fit never changes, so sharing one is safe."""

import pytest
from fixtures.samples import FORMULA, assigned, confounded, fit


@pytest.fixture(scope="session")
def confounded_fit():
    return fit(FORMULA, confounded())


@pytest.fixture(scope="session")
def assigned_fit():
    return fit(FORMULA, assigned())


@pytest.fixture
def no_training(monkeypatch):
    """Fails the test if a fit gets as far as training."""
    monkeypatch.setattr("bayesdml.api.fitting.train_all", lambda *_: pytest.fail("Training began."))
