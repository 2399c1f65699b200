"""Bayesian neural structural models, with credible and debiased intervals side by side."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayesdml._util.version import VERSION

if TYPE_CHECKING:
    from bayesdml import families as families
    from bayesdml import targets as targets
    from bayesdml.api.did import DiD as DiD
    from bayesdml.api.did import did as did
    from bayesdml.api.fitting import fit as fit
    from bayesdml.api.results import Fit as Fit
    from bayesdml.api.results import compare as compare
    from bayesdml.api.results import load as load
    from bayesdml.api.results import table as table
    from bayesdml.report import Report as Report
    from bayesdml.study import Estimate as Estimate
    from bayesdml.study import Sample as Sample
    from bayesdml.study import Study as Study
    from bayesdml.study import load_study as load_study
    from bayesdml.study import simulation_study as simulation_study

__version__ = VERSION

# Names load on first use, so that importing the package does not import torch. None may be a
# submodule's name too, since importing that submodule would replace it.
_MODULES = ("families", "targets")
_NAMES = {
    "fit": "api.fitting",
    "Fit": "api.results",
    "did": "api.did",
    "DiD": "api.did",
    "compare": "api.results",
    "load": "api.results",
    "table": "api.results",
    "Report": "report",
    "Estimate": "study",
    "Sample": "study",
    "Study": "study",
    "load_study": "study",
    "simulation_study": "study",
}

__all__ = [*_MODULES, *_NAMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"bayesdml.{name}")
    if name in _NAMES:
        return getattr(import_module(f"bayesdml.{_NAMES[name]}"), name)
    raise AttributeError(f"module 'bayesdml' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
