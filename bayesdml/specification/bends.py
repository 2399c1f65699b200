"""Find the treatments whose effect is not a line, and pose the problem in which it curves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.core.training import fit_network, objective_on, some_rows, training_cap
from bayesdml.families import Curve, Loss
from bayesdml.families.curves import curve_terms
from bayesdml.network import Network, expand
from bayesdml.specification.choice import Chooser
from bayesdml.specification.scores import Scores
from bayesdml.specification.shapes import Axis, Shape

# How often a line is taken for a curve, over all of a fit's treatments.
_FALSE_ALARMS = 0.02
# Arbitrary bounds on the time: a test is cubic in the network's weights.
_MAX_TESTED, _MAX_CURVES, _MAX_CELLS = 20, 3, 5_000_000
# The shape is chosen again at the curved fit, where the noise and the weights are right.
_ROUNDS = 2
_STRATUM_ROWS, _MAX_STRATA = 200, 12
# Levels vary with the covariates when each has the rows to learn that from.
_VARYING_LEVEL_ROWS, _MAX_VARYING_LEVELS = 100, 4
# The log-likelihood by which heterogeneity along the curve must beat that along the line.
_BETTER = 3.0


@dataclass(frozen=True)
class Bend:
    """A column of t against whose line the data speak."""

    column: int
    p_value: float


def find_bends(problem: Problem, network: Network, rows: Tensor) -> list[Bend]:
    """Test each treatment with more than two values, at a network fitted to these rows."""
    columns, rows = _candidates(problem), _affordable(problem, network, rows)
    if not columns:
        return []
    scores = Scores(problem, network, rows, [])
    bends = [Bend(j, _chooser(problem, scores, rows, j).p_value() * len(columns)) for j in columns]
    return sorted((b for b in bends if b.p_value < _FALSE_ALARMS), key=lambda bend: bend.p_value)


def with_curves(problem: Problem, network: Network, rows: Tensor, bends: Sequence[Bend]) -> Problem:
    """The problem with a curve in each of these treatments.

    The index is α(X) + β(X)·h(T) + g(T), where g has constant coefficients. h is T, or the fitted
    curve where the effect's size varies with X in proportion to it.
    """
    curves: dict[int, Curve] = {}
    curved = problem
    for column in [bend.column for bend in bends[:_MAX_CURVES]] * _ROUNDS:
        own = _positions(curved, column, added_only=True)
        scored = _affordable(curved, network, rows)
        scores = Scores(curved, network, scored, own, _strata(problem, scored, column))
        chooser = _chooser(problem, scores, scored, column)
        # One treatment's curve can make another that moves with it look bent.
        if curves and column not in curves and chooser.p_value() > _FALSE_ALARMS:
            continue
        curves[column] = _tabulate(problem, column, chooser.axis, chooser.best())
        curved = _pose(problem, curves)
        network, _ = fit_network(curved, rows, None)
    for column, curve in curves.items():
        if _is_one_varying_slope(curved, column):
            turned = _along_itself(curve, network.weights[_positions(curved, column)])
            rival = _pose(problem, curves | {column: turned})
            other, _ = fit_network(rival, rows, None)
            if _gain(curved, network, rival, other, rows) > _BETTER:
                curves[column], curved, network = turned, rival, other
    return curved


def _candidates(problem: Problem) -> list[int]:
    """Columns with more than two values that are a source's only term, or that source itself."""
    data, likelihood = problem.data, problem.likelihood
    # A curve in an endogenous treatment would need an instrument for each of its terms.
    if isinstance(likelihood.family, Loss) or data.instruments:
        return []
    stated = {*problem.priors, *(likelihood.terms[p] for p in problem.wiring.fixed)}
    plain = data.encoder.treatments.plain_columns().values()
    tied = {at for group in data.linked for at in group} - set(plain)
    t = problem.rows.t.flatten(0, -2)
    many = ((t > t.amin(0)) & (t < t.amax(0))).any(0).tolist() if len(data.terms) else []
    return [
        at
        for at, term in enumerate(data.terms)
        if many[at]
        and at not in tied
        and term not in stated
        and _axis(problem, at).distinct.size > 2
    ][:_MAX_TESTED]


def _affordable(problem: Problem, network: Network, rows: Tensor) -> Tensor:
    cells = len(rows) * len(network.weights) * problem.likelihood.model.layout.index_count
    stride = max(-(-cells // _MAX_CELLS), -(-len(rows) // training_cap(problem.n)))
    if problem.absorbed is None:
        return rows[::stride]
    rng = np.random.default_rng(0)
    return rows.new_tensor(some_rows(problem, rows.cpu().numpy(), len(rows) // stride, rng))


def _strata(problem: Problem, rows: Tensor, column: int) -> Tensor | None:
    """Stretches of the treatment, finer towards its ends. A choice has no dispersion to learn."""
    if problem.likelihood.family.choice:
        return None
    t = problem.rows.t[rows, column]
    count = min(len(t) // _STRATUM_ROWS, _MAX_STRATA)
    shares = (1 - torch.linspace(0, torch.pi, count + 1).to(t)[1:-1].cos()) / 2
    return torch.bucketize(t, t.quantile(shares)) if len(shares) else None


def _offered(problem: Problem) -> np.ndarray:
    """The centred treatments (rows, D); for a choice, of all the alternatives on offer."""
    t, available = problem.rows.t.cpu().numpy(), problem.data.available
    return t if available is None else t[available]


def _axis(problem: Problem, column: int) -> Axis:
    return Axis(np.sort(_offered(problem)[:, column]), -float(problem.t_centre[column]))


def _chooser(problem: Problem, scores: Scores, rows: Tensor, column: int) -> Chooser:
    t = problem.rows.t[rows][..., column].reshape(len(rows), -1).cpu().numpy()
    return Chooser(scores, _axis(problem, column), t)


def _tabulate(problem: Problem, column: int, axis: Axis, shape: Shape) -> Curve:
    """The line, then orthonormal combinations of the shape's columns that t does not span."""
    t = _offered(problem)
    t = t[:: max(len(t) // 50_000, 1)]
    knots = axis.knots(shape)
    table = axis.columns(shape, knots)
    values = np.column_stack([np.interp(t[:, column], knots, each) for each in table.T])

    def unexplained(regressors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        design = np.column_stack([np.ones(len(t)), regressors / regressors.std(0)])
        slopes = np.linalg.lstsq(design, values, rcond=None)[0]
        return values - design @ slopes, slopes

    off_line, slopes = unexplained(t[:, [column]])
    table = table - slopes[0] - np.outer(knots / t[:, column].std(), slopes[1])
    _, lengths, directions = np.linalg.svd(off_line / values.std(0).clip(1e-300), False)
    kept = lengths > 1e-6 * lengths[0]
    mix = (directions[kept] / lengths[kept, None]).T / values.std(0).clip(1e-300)[:, None]
    # Terms that the formula has already, such as a square, are left to it.
    _, shares, turns = np.linalg.svd(unexplained(t[:, t.std(0) > 0])[0] @ mix, False)
    mix = mix @ turns[shares > 0.02].T * np.sqrt(len(t)) * t[:, column].std()
    steps = tuple((each.low, each.high) for each in shape.breaks if each.kind == "step")
    places = {p for each in shape.breaks for p in (each.low, each.high)}
    corners = tuple(knots[1:-1].tolist() if axis.few else sorted(places))
    functions = problem.t_centre.new_tensor(np.column_stack([knots, table @ mix]))
    return Curve(column, problem.t_centre.new_tensor(knots), functions, corners, steps)


def _pose(problem: Problem, curves: Mapping[int, Curve]) -> Problem:
    data, wiring, before = problem.data, problem.wiring, problem.likelihood.names
    likelihood = problem.likelihood.with_curves(
        list(curves.values()), data.terms, data.alternatives
    )
    allowed = dict(zip(before, wiring.allowed, strict=True))
    for column, curve in curves.items():
        _, counts = np.unique(_offered(problem)[:, column], return_counts=True)
        if len(counts) <= _MAX_VARYING_LEVELS and counts.min() >= _VARYING_LEVEL_ROWS:
            for prefix in _prefixes(problem):
                added = (prefix + term for term in curve_terms(data.terms, [curve]))
                allowed |= dict.fromkeys(added, allowed[prefix + data.terms[column]])
    names = likelihood.names
    wiring = replace(
        wiring,
        allowed=tuple(allowed.get(name, ()) for name in names),
        fixed={names.index(before[p]): value for p, value in wiring.fixed.items()},
    )
    return replace(problem, likelihood=likelihood, wiring=wiring)


def _positions(problem: Problem, column: int, added_only: bool = False) -> list[int]:
    """In φ: the column's own slope, then the terms that its curve adds to the first index."""
    data, likelihood = problem.data, problem.likelihood
    added = curve_terms(data.terms, [c for c in likelihood.curves if c.column == column])
    prefix, terms = _prefixes(problem)[0], [data.terms[column]][added_only:] + added
    return [likelihood.names.index(prefix + term) for term in terms]


def _prefixes(problem: Problem) -> list[str]:
    """What precedes a term's name: each level's label, where each level has its own index."""
    likelihood = problem.likelihood
    if not likelihood.family.per_level:
        return [""]
    intercepts = sorted({pair[0] for pair in likelihood.intercept_of if pair is not None})
    return [likelihood.terms[at].removesuffix("Intercept") for at in intercepts]


def _is_one_varying_slope(problem: Problem, column: int) -> bool:
    slope, *added = _positions(problem, column)
    varying = problem.wiring.varying
    return slope in varying and bool(added) and not set(added) & set(varying)


def _along_itself(curve: Curve, coefficients: Tensor) -> Curve:
    """The same span of functions, with the fitted curve first. The columns are orthonormal."""
    square = torch.cat([coefficients[:, None], torch.eye(len(coefficients)).to(coefficients)], 1)
    return replace(curve, table=(curve.table @ torch.linalg.qr(square).Q).contiguous())


def _gain(
    problem: Problem, network: Network, rival: Problem, other: Network, rows: Tensor
) -> float:
    """The rival's log-likelihood less the problem's, with each hidden unit charged as by AIC."""
    inputs = problem.inputs[:, rows]
    here = expand(objective_on(problem, rows), network(inputs), False)
    there = expand(objective_on(rival, rows), other(inputs), False)
    gain = (here.loss - there.loss) / here.dispersion([0])
    return gain + 2 * (len(network.units) - len(other.units))
