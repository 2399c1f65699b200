"""Check a family against the data, before any training, and bind it to the study's terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, biject_to, constraints
from torch.distributions.transforms import ExpTransform, Transform

from . import layout as layouts
from .catalogue import outlier_proof_scale, quantile_smoothing
from .family import Family, Loss, resolve
from .handlers import numbers_like, unvalidated
from .layout import Layout
from .likelihood import Likelihood
from .loss import LossLikelihood, LossModel
from .model import Global, Model, call_family, log_survival
from .offsets import check_logged
from .probes import probe_family, probe_loss
from .rows import Rows
from .start import spread_of
from .support import COUNT, Support, describe_values, suggest_family

_DURATIONS = ("gamma", "lognormal", "weibull")


def bind(
    family: Family,
    rows: Rows,
    *,
    outcome: str,
    terms: Sequence[str],
    alternatives: Sequence[str] = (),
    fixed: Mapping[str, float] | None = None,
) -> Likelihood:
    """Build the likelihood of `family` for these rows, or raise ValueError with the cause.

    Args:
        outcome: The outcome's name, for messages.
        terms: The names of t's last axis.
        alternatives: The names of a choice's J alternatives, or of the outcome's levels. The first
            is the baseline.
        fixed: Globals to hold at a value, in natural units. Giving it, even empty, says that these
            rows were bound before, as a saved fit's were, so no rule of thumb runs on them again.
    """
    if isinstance(family, Loss):
        return _bind_loss(family, rows, outcome, fixed or {})
    y = rows.outcome
    family.support.check(y, outcome=outcome, family=family.name)
    if family.has_levels:
        alternatives = alternatives or [str(level) for level in range(int(y.max()) + 1)]
        if "levels" in family.options:
            family = _with_levels(family, len(alternatives), outcome)
    layout = _layout(family, rows, terms, alternatives)
    _check_extras(family, rows, outcome)
    if family.choice:
        _check_choices(rows, outcome)
    if fixed is None and rows.offset is not None:
        check_logged(family, y, rows.offset)
    if fixed is None and family.builtin and family.name == "hurdle" and y.min() > 0:
        raise ValueError(f"Family 'hurdle' needs zeros, and '{outcome}' has none. Use 'gamma'.")
    if family.builtin and family.name == "quantile":
        tau = family.options["tau"]
        if family.options["smoothing"] is None:
            family = resolve(family, smoothing=quantile_smoothing(tau, len(y)))
        fixed = outlier_proof_scale(tau, y) if fixed is None else fixed

    spread = spread_of(y)
    parameters = _find_globals(family, layout, rows, spread)
    held = _check_fixed(family, parameters, fixed or {}, y)
    model = Model(family, layout, tuple(g for g in parameters if g.name not in held), held, spread)
    if not family.builtin:
        model = _inspect_custom(model, rows, outcome)
    quasi = family.quasi or (family.discrete and bool((y != y.round()).any()))
    likelihood = Likelihood(model, quasi)
    repeated = sorted({name for name in likelihood.names if likelihood.names.count(name) > 1})
    if repeated:
        raise ValueError(
            f"Family '{family.name}' already has a parameter named '{repeated[0]}'. "
            "Rename the treatment column."
        )
    return probe_family(likelihood, rows, outcome)


def _with_levels(family: Family, count: int, outcome: str) -> Family:
    if family.options["levels"] not in (None, count):
        raise ValueError(
            f"Family '{family.name}' was given levels={family.options['levels']:g}, but "
            f"'{outcome}' has {count}. Leave levels= out."
        )
    return resolve(family, levels=count)


def _bind_loss(loss: Loss, rows: Rows, outcome: str, fixed: Mapping[str, float]) -> Likelihood:
    y = rows.outcome
    loss.support.check(y, outcome=outcome, family=loss.name)
    _check_extras(loss, rows, outcome)
    layout, held = layouts.loss_parameters(loss.theta_dim), _check_fixed(loss, (), fixed, y)
    model = LossModel(loss, layout, (), held, spread_of(y))
    return probe_loss(LossLikelihood(model, quasi=True), rows, outcome)


def _layout(
    family: Family, rows: Rows, terms: Sequence[str], alternatives: Sequence[str]
) -> Layout:
    shape = tuple(rows.t.shape)
    if len(shape) != (3 if family.choice else 2) or shape[-1] != len(terms):
        wanted = f"(rows, {'alternatives, ' if family.choice else ''}{len(terms)})"
        raise ValueError(f"Family '{family.name}' needs t of shape {wanted}, but got {shape}.")
    if not family.choice:
        return layouts.scalar_indices(family.index_names(alternatives), terms)
    names = list(alternatives) or [str(j) for j in range(shape[1])]
    if len(names) != shape[1] or shape[1] < 2:
        raise ValueError(
            f"A choice needs two or more alternatives and a name for each; t has {shape[1]} and "
            f"the names are {names}."
        )
    if len(family.indices) > 1:
        raise ValueError(f"A choice family takes no further index, but got '{family.indices[1]}'.")
    return layouts.utilities(names, terms)


def _check_extras(family: Family, rows: Rows, outcome: str) -> None:
    """Refuse offsets, trials, censoring and availability that the family would ignore."""
    name, y, is_loss = family.name, rows.outcome, isinstance(family, Loss)
    if rows.offset is not None:
        if is_loss or family.choice or family.per_level:
            raise ValueError(f"offset= needs a family with one index per row; '{name}' has none.")
        if not rows.offset.isfinite().all():
            bad = describe_values(rows.offset, ~rows.offset.isfinite())
            raise ValueError(f"offset has {bad} that are not finite. Is an exposure zero?")
    if rows.available is not None and not family.choice:
        raise ValueError(f"available= is for family='multinomial', not '{name}'.")
    if rows.censored is not None:
        if is_loss or (family.builtin and name not in _DURATIONS):
            raise ValueError(
                f"censored= needs a duration family ({', '.join(_DURATIONS)}), not '{name}'. "
                "For an outcome censored at a fixed limit use family='tobit'."
            )
        if rows.censored.all():
            raise ValueError(
                f"All {len(y)} values of '{outcome}' are censored. censored= should be true only "
                "where the event was not seen."
            )
    if rows.trials is None:
        return
    if "trials" not in family.arguments:
        raise ValueError(f"trials= is for family='binomial', not '{name}'.")
    invalid = ~Support("trials", lower=1, whole=True).contains(rows.trials)
    if invalid.any():
        bad = describe_values(rows.trials, invalid)
        raise ValueError(f"trials must be whole numbers from 1 up, but {bad} are not.")
    if (y > rows.trials).any():
        raise ValueError(
            f"'{outcome}' has {describe_values(y, y > rows.trials)} above the row's number of "
            "trials. It should count the successes."
        )


def _check_choices(rows: Rows, outcome: str) -> None:
    y, count = rows.outcome, rows.t.shape[1]
    unknown = ~COUNT.contains(y) | (y >= count)
    if unknown.any():
        raise ValueError(
            f"'{outcome}' must give the chosen alternative's position, 0 to {count - 1}, but has "
            f"{describe_values(y, unknown)} outside that."
        )
    if rows.available is not None:
        impossible = ~rows.available.gather(1, y.long().unsqueeze(1)).squeeze(1)
        if impossible.any():
            raise ValueError(
                f"'{outcome}' has {describe_values(y, impossible)} where the chosen alternative "
                "is marked unavailable."
            )


def _find_globals(family: Family, layout: Layout, rows: Rows, spread: Tensor) -> list[Global]:
    """Run the function and note what it samples; a second spread shows whose prior follows it."""
    zeros = torch.zeros_like(rows.outcome)

    def priors_at(scale: Tensor) -> dict[str, Any]:
        priors: dict[str, Any] = {}

        def note(name: str, prior: Any) -> Tensor:
            if name in priors or prior.shape() != () or prior.support.is_discrete:
                raise ValueError(
                    f"Family '{family.name}' samples '{name}' twice, or from a prior that is not "
                    "one continuous number. Give each global its own name and a scalar prior."
                )
            priors[name] = prior
            return _onto_support(prior)(zeros)

        with numbers_like(zeros):
            call_family(family, [zeros] * layout.index_count, rows, scale, note)
        return priors

    found, doubled = [], priors_at(2 * spread)
    for name, prior in priors_at(spread).items():
        transform = _onto_support(prior)
        point = transform(spread.log())
        with unvalidated():
            follows = bool(prior.log_prob(point) != doubled[name].log_prob(point))
        found.append(Global(name, prior, transform, follows))
    return found


def _onto_support(prior: Any) -> Transform:
    if prior.support in (constraints.positive, constraints.nonnegative):
        return ExpTransform()  # torch would add an affine step that does nothing
    return biject_to(prior.support)


def _check_fixed(
    family: Family, parameters: Sequence[Global], fixed: Mapping[str, float], like: Tensor
) -> dict[str, float]:
    by_name = {parameter.name: parameter for parameter in parameters}
    for name, value in fixed.items():
        if name not in by_name:
            raise ValueError(
                f"Family '{family.name}' has no global parameter '{name}' to fix. "
                f"Its globals: {', '.join(by_name) or 'none'}."
            )
        if not by_name[name].transform.inv(like.new_tensor(value)).isfinite():
            low, high = by_name[name].transform(like.new_tensor([-torch.inf, torch.inf])).tolist()
            raise ValueError(
                f"'{name}' cannot be fixed at {value}: it must lie strictly between {low:g} and "
                f"{high:g}."
            )
    return {name: float(value) for name, value in fixed.items()}


def _inspect_custom(model: Model, rows: Rows, outcome: str) -> Model:
    """Check what a user's function returns, and read the outcome's support from it."""
    family, y = model.family, rows.outcome
    inputs = [torch.zeros_like(y)] * (model.layout.index_count + len(model.globals))
    law = model.law(inputs, rows)
    if not isinstance(law, Distribution):
        raise ValueError(
            f"Family '{family.name}' must return the outcome's distribution, such as "
            f"dist.Normal(eta, scale), but returned {type(law).__name__}."
        )
    if law.batch_shape != y.shape or law.event_shape != ():
        raise ValueError(
            f"Family '{family.name}' must return one scalar distribution per row, batch shape "
            f"{tuple(y.shape)}, but returned batch shape {tuple(law.batch_shape)} and event shape "
            f"{tuple(law.event_shape)}. Build it elementwise from eta, without to_event."
        )
    try:
        support: Any = law.support
    except NotImplementedError:
        support = constraints.real
    outside = ~support.check(y)
    if outside.any() and not family.quasi:
        raise ValueError(
            f"Family '{family.name}' returns a {type(law).__name__}, but '{outcome}' has "
            f"{describe_values(y, outside)} outside its support. {suggest_family(y)}"
        )
    if rows.censored is not None:
        try:
            with unvalidated():
                log_survival(law, y)
        except NotImplementedError:
            raise ValueError(
                f"censored= needs a survival function, but the {type(law).__name__} of family "
                f"'{family.name}' defines neither `log_survival` nor `cdf`."
            ) from None
    return replace(model, family=replace(family, discrete=support.is_discrete))
