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
from .family import Family, resolve
from .handlers import default_dtype, unvalidated
from .layout import Layout
from .likelihood import Likelihood
from .model import Global, Model, call_family, log_survival
from .rows import Rows
from .start import spread_of
from .support import COUNT, Support, describe_values, suggest_family

_DURATIONS = ("gamma", "lognormal", "weibull")
_PROBE_ROWS, _PROBE_CELLS = 500, 200_000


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
        alternatives: For a choice, the names of t's J alternatives. The first is the baseline.
        fixed: Globals to hold at a value, in natural units.
    """
    y = rows.outcome
    layout = _layout(family, rows, terms, alternatives)
    family.support.check(y, outcome=outcome, family=family.name)
    _check_extras(family, rows, outcome)
    if family.choice:
        _check_choices(rows, outcome)
    if family.builtin and family.options.get("smoothing", 0) is None:
        family = resolve(family, smoothing=quantile_smoothing(family.options["tau"], len(y)))
        fixed = {**outlier_proof_scale(family.options["tau"], y), **(fixed or {})}

    spread = spread_of(y)
    parameters = _find_globals(family, layout, rows, spread)
    held = _check_fixed(family, parameters, fixed or {}, y)
    model = Model(family, layout, tuple(g for g in parameters if g.name not in held), held, spread)
    if not family.builtin and family.theta_dim is None:
        model = _inspect_custom(model, rows, outcome)
    quasi = family.quasi or (family.discrete and bool((y != y.round()).any()))
    likelihood = Likelihood(model, quasi)
    repeated = sorted({name for name in likelihood.names if likelihood.names.count(name) > 1})
    if repeated:
        raise ValueError(
            f"Family '{family.name}' already has a parameter named '{repeated[0]}'. "
            "Rename the treatment column."
        )
    return _probe(likelihood, rows, outcome)


def _layout(
    family: Family, rows: Rows, terms: Sequence[str], alternatives: Sequence[str]
) -> Layout:
    shape = tuple(rows.t.shape)
    if len(shape) != (3 if family.choice else 2) or shape[-1] != len(terms):
        wanted = f"(rows, {'alternatives, ' if family.choice else ''}{len(terms)})"
        raise ValueError(f"Family '{family.name}' needs t of shape {wanted}, but got {shape}.")
    if family.theta_dim is not None:
        return layouts.loss_parameters(family.theta_dim)
    if not family.choice:
        return layouts.scalar_indices(family.indices, terms)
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
    name, y, is_loss = family.name, rows.outcome, family.theta_dim is not None
    if rows.offset is not None:
        if is_loss or family.choice:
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
    if family.theta_dim is not None:
        return []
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

        with default_dtype(zeros.dtype):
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


def _probe(likelihood: Likelihood, rows: Rows, outcome: str) -> Likelihood:
    """Evaluate the loss around its start, to refuse a broken one and classify its Hessian."""
    family, size = likelihood.family, len(likelihood.terms)
    label = f"{'Family' if family.theta_dim is None else 'The loss'} '{family.name}'"
    try:
        phi = likelihood.start(rows)
    except (IndexError, RuntimeError) as error:
        if family.theta_dim is None:
            raise
        raise ValueError(
            f"{label} could not be evaluated ({error}). It gets y (n,), theta "
            f"(n, theta_dim={size}), and t (n,) for one treatment or else (n, D)."
        ) from error
    if not family.builtin:
        _check_finite(likelihood, phi, rows, label, outcome)

    # Any row shows whether a built-in's Hessian moves, so a wide one need not fill the memory.
    count = max(1, _PROBE_CELLS // len(phi) ** 2) if family.builtin else _PROBE_ROWS
    rows = rows.take(_probe_rows(rows, min(count, _PROBE_ROWS)))
    # Shifts on the unit scale and on y's, since it is not known which θ has which units.
    shifts = phi.new_zeros(5, 1, len(phi))
    spread = float(likelihood.model.spread)
    steps = phi.new_tensor([0.0, 0.37, -1.3, 0.37 * spread, -7.0 * spread]).view(-1, 1, 1)
    shifts[..., :size] = steps * torch.linspace(1.0, 0.5, size).to(phi)
    hessians = likelihood.derivatives(phi + shifts, rows)[2][..., :size, :size]
    if not family.builtin:
        _check_curvature(likelihood, hessians, label)
    likelihood = replace(likelihood, theta_free_hessian=_same(hessians, hessians[:1]))
    if family.theta_dim is not None:
        ends = [rows.outcome.min(), rows.outcome.max()]
        others = (likelihood.derivatives(phi + shifts, replace(rows, y=y))[2] for y in ends)
        if all(_same(hessians, other) for other in others):
            return replace(likelihood, outcome_free_hessian=ends[0])
        low, high = (likelihood.score(phi + shifts[:3], replace(rows, y=y)) for y in ends)
        share = ((rows.outcome - ends[0]) / (ends[1] - ends[0]))[:, None]
        gap = likelihood.score(phi + shifts[:3], rows) - torch.lerp(low, high, share)
        if (gap.abs() <= 1e-9 * (low.abs() + high.abs())).all():
            return replace(likelihood, outcome_ends=torch.stack(ends))
    return likelihood


def _probe_rows(rows: Rows, count: int) -> Tensor:
    """A spread of rows that includes the extreme and the censored, whose Hessians may differ."""
    y = rows.outcome
    regular = torch.arange(0, len(y), max(1, len(y) // count), device=y.device)
    censored = [] if rows.censored is None else [rows.censored.byte().argmax()]
    return torch.cat([regular, torch.stack([y.argmin(), y.argmax(), *censored])])


def _check_finite(
    likelihood: Likelihood, phi: Tensor, rows: Rows, label: str, outcome: str
) -> None:
    with torch.enable_grad():
        try:
            connected = likelihood.loss(phi.clone().requires_grad_(), rows).requires_grad
        except RuntimeError as error:
            raise ValueError(f"{label} cannot be differentiated by torch: {error}") from error
    if not connected:
        raise ValueError(
            f"{label} has no gradient in its parameters. Compute it from them with torch "
            "operations, not NumPy, and do not detach them."
        )
    parts = likelihood.derivatives(phi, rows)
    for part, values in zip(("value", "gradient", "Hessian"), parts, strict=True):
        broken = ~values.reshape(len(values), -1).isfinite().all(1)
        if broken.any():
            at = ", ".join(f"{k}={v:.3g}" for k, v in zip(likelihood.names, phi, strict=True))
            raise ValueError(
                f"{label} has a non-finite {part} for {describe_values(rows.outcome, broken)} of "
                f"'{outcome}', at the best start found ({at}). Look for a log, root or division "
                "of something that can be zero or negative."
            )


def _check_curvature(likelihood: Likelihood, hessians: Tensor, label: str) -> None:
    curvature = hessians.diagonal(0, -2, -1).nan_to_num(0.0).flatten(0, -2)
    flat = [
        term for term, c in zip(likelihood.terms, curvature.T, strict=True) if not (c > 0).any()
    ]
    if flat:
        raise ValueError(
            f"{label} has no positive second derivative in {', '.join(flat)}, so Λ would be "
            "singular. The parameter is unused, the sign is reversed (a loss is minimised), or "
            "the loss is piecewise linear: smooth it, or use family='quantile'."
        )


def _same(a: Tensor, b: Tensor) -> bool:
    """Equal up to rounding, entry by entry, so that the units of t do not matter."""
    return bool(torch.isclose(a, b, rtol=1e-7, atol=0.0, equal_nan=True).all())
