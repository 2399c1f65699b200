import causaldata
import numpy as np
import pytest

import bayesdml as bd
from benchmarks.did_designs import FORMULA, Staggered


@pytest.fixture(scope="session")
def castle():
    """50 states over 11 years, in cohorts of 1, 13, 4, 2 and 1."""
    columns = ["sid", "year", "post", "l_homicide", "homicide", "popwt", "poverty"]
    return causaldata.castle.load_pandas().data[columns].astype(float)


@pytest.fixture(scope="session")
def castle_study(castle):
    return bd.did("l_homicide ~ post", castle, unit="sid", time="year", progress=False)


@pytest.fixture(scope="session")
def confounded_panel():
    return Staggered(units=1_500).sample(np.random.default_rng(3))


@pytest.fixture(scope="session")
def confounded_study(confounded_panel):
    return bd.did(FORMULA, confounded_panel, unit="unit", time="period", folds=3, progress=False)
