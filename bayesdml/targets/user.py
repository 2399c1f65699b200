"""The user's own H(x, θ, γ)."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from bayesdml._util.wording import unknown_column
from bayesdml.estimand import Estimand, State
from bayesdml.targets.question import Context, question

UserFunction = Callable[[Mapping[str, Tensor], Tensor, Mapping[str, Tensor]], Tensor]

_PROBE_ROWS = 7


class Columns(Mapping[str, Tensor]):
    """The covariates and treatment terms of some rows by name, with leading axes folded in."""

    def __init__(self, state: State) -> None:
        self.state, self.read_treatment = state, False
        data = state.problem.data
        numeric = [name for name in data.sources if data.columns[name].dtype.kind in "biuf"]
        self._names = tuple(dict.fromkeys([*data.covariates, *numeric, *data.terms]))

    def __getitem__(self, name: str) -> Tensor:
        state, data = self.state, self.state.problem.data
        if not isinstance(name, str) or name not in self._names:
            raise KeyError(f"x takes a name. {unknown_column(str(name), self._names)}")
        rows = state.phi.shape[:-1]
        if name in data.terms:
            self.read_treatment = True
            values = state.t[..., data.terms.index(name)].expand(*rows, *data.t.shape[1:-1])
            return values.flatten(0, len(rows) - 1).clone()
        part = state.part if isinstance(state.part, slice) else state.part.cpu().numpy()
        if name in data.covariates:
            column = data.x[part, data.covariates.index(name)]
        else:
            column = data.columns[name].to_numpy()[part]
        return state.phi.new_tensor(column.copy()).expand(rows).flatten()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@question
def custom(
    fitted: Context,
    function: UserFunction,
    *,
    name: str | None = None,
    terms: Sequence[str] | None = None,
    scale: str = "as H defines",
) -> Estimand:
    """E[H(x, θ, γ)] for a function written in torch, in the data's own units.

    Args:
        function: H. `x[name]` is a covariate or an observed treatment (n,), or an attribute
            (n, J). `theta` is (n, terms), ordered as `fit.theta()`. `gamma[name]` is a global
            parameter (n,). It returns (n,) or (n, M), each row from that row alone.
        name: The target's label in the table.
        terms: A label for each of the M columns.
        scale: Their units.
    """
    if not callable(function):
        raise TypeError(f"custom takes a function H(x, theta, gamma); got {function!r}.")
    label = name or getattr(function, "__name__", "custom").replace("<lambda>", "custom")

    def evaluate(x: Columns) -> Tensor:
        state = x.state
        # Copies, so that a function that writes in place cannot alter the fit.
        theta = state.theta.flatten(0, -2).clone()
        gamma = {key: value.flatten().clone() for key, value in state.gamma.items()}
        value = function(x, theta, gamma)
        if not isinstance(value, Tensor) or value.ndim > 2 or value.shape[:1] != theta.shape[:1]:
            got = (
                f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
            )
            raise ValueError(
                f"Target '{label}' must return a torch tensor of shape ({len(theta)},) or "
                f"({len(theta)}, M), but returned {got}. Do not average over rows, and take "
                "parameters as theta[:, 0]."
            )
        return value.to(theta).reshape(*state.phi.shape[:-1], -1)

    few, fewer = (Columns(_first_rows(fitted, count)) for count in (_PROBE_ROWS, 3))
    with torch.enable_grad():
        values = evaluate(few)
    if not values.requires_grad:
        raise ValueError(
            f"Target '{label}' has no derivative in theta or gamma, so it cannot be debiased. "
            "Use torch operations throughout, and a smooth function in place of a comparison."
        )
    if not torch.allclose(values[:3], evaluate(fewer), rtol=1e-5, atol=0, equal_nan=True):
        raise ValueError(
            f"Target '{label}' mixes rows: one row's value changed with the others. For a "
            "function of averages use targets.ratio or targets.difference."
        )
    width = values.shape[-1]
    if terms is None:
        terms = [label] if width == 1 else [f"{label}[{i}]" for i in range(width)]
    if isinstance(terms, str) or not len(terms) == len(set(terms)) == width:
        raise ValueError(f"terms= needs a list of {width} distinct labels; got {terms!r}.")
    return Estimand(
        label,
        tuple(terms),
        scale,
        lambda state: evaluate(Columns(state)),
        uses_treatment=few.read_treatment,
    )


def _first_rows(fitted: Context, count: int) -> State:
    state = fitted.rows(slice(0, count))
    return replace(state, phi=state.phi.clone().requires_grad_())
