"""Build the instruments, find which treatments they are for, and refuse those that cannot work."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesdml._util.wording import counted, listed
from bayesdml.data.covariates import Covariates
from bayesdml.data.dependence import functions_of, linear_dependence
from bayesdml.data.formula import Formula, sources_of
from bayesdml.data.terms import Encoding


def check_instrument_roles(formula: Formula) -> None:
    """An instrument may reach the outcome only through the treatment."""
    roles = {
        "the outcome": formula.outcome.sources,
        "a treatment": sources_of(formula.treatments),
        "a covariate": sources_of(formula.all_covariates),
    }
    for term in formula.instruments:
        sources = sources_of([term])
        for role, names in roles.items():
            # A product of an instrument and a control is still an instrument.
            if set(sources) <= set(names) or (role == "the outcome" and set(sources) & set(names)):
                raise ValueError(
                    f"The instrument {listed(sources)} is also {role}. An instrument may affect "
                    "the outcome only through the treatment, so give it one role."
                )


def endogenous_columns(named: Sequence[str] | None, treatments: Encoding) -> tuple[int, ...]:
    """The columns of t that follow the named columns or terms; all of them for None."""
    features = treatments.features
    if named is None:
        return tuple(range(len(features)))
    found = set()
    for name in named:
        own = [at for at, f in enumerate(features) if name in (f.name, *treatments.sources_of(f))]
        if not own:
            raise ValueError(
                f"instruments= names {name!r}, which is not a treatment. The treatments are "
                f"{listed(treatments.sources)}."
            )
        found.update(own)
    return tuple(sorted(found))


def check_instruments(
    names: Sequence[str],
    z: np.ndarray,
    exogenous: Mapping[str, np.ndarray],
    endogenous: Sequence[str],
    covariates: Covariates | None,
) -> None:
    """`z` is (rows, K). The covariates are None for a choice, whose z has a row an alternative."""
    for name, column in zip(names, z.T, strict=True):
        if (column == column[0]).all():
            raise ValueError(
                f"The instrument {name!r} is constant in all {len(z):,} rows, so it cannot move "
                "the treatment. Remove it."
            )
    if len(names) < len(endogenous):
        raise ValueError(
            f"Too few instruments: {counted(len(names), 'instrument')} ({listed(names)}) for "
            f"{counted(len(endogenous), 'endogenous term')} ({listed(endogenous)}). Add "
            f"some, or name the endogenous treatments: instruments={{{endogenous[0]!r}: ...}}."
        )
    x, inputs = (covariates.x, covariates.main_inputs) if covariates else (z[:, :0], ())
    labels, others = covariates.design.names if covariates else (), [*exogenous, *names]
    columns = np.column_stack([*exogenous.values(), z])
    found = linear_dependence(x, inputs if len(inputs) + len(others) + 5 < len(z) else (), columns)
    if found is not None:
        position, from_x, from_others = found
        causes = [*(others[at] for at in from_others), *(labels[at] for at in from_x)]
        raise _determined(others[position], causes)
    for at in inputs:
        if determined := functions_of(x[:, at], z):
            raise _determined(names[determined[0]], [labels[at]])


def _determined(name: str, causes: Sequence[str]) -> ValueError:
    return ValueError(
        f"The instrument {name!r} is determined by {listed(causes)}, so it has no variation of its "
        "own to move the treatment with. Remove it, or remove those."
    )
