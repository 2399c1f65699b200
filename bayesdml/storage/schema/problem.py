"""Schema of the family, the priors and the network's inputs."""

import numpy as np
import torch

from bayesdml import families
from bayesdml.core.instruments import add_first_stage
from bayesdml.core.problem import Problem, tensor_rows
from bayesdml.data import Dataset
from bayesdml.families import Curve, Family, Likelihood, Loss
from bayesdml.network import InputMap, Wiring
from bayesdml.storage.schema.given import Given
from bayesdml.storage.schema.priors import build_prior, describe_prior
from bayesdml.storage.tree import Tree, tensor


def pack_problem(problem: Problem) -> Tree:
    likelihood, family, inputs = problem.likelihood, problem.likelihood.family, problem.input_map
    fields = inputs.columns, inputs.knots, inputs.scores, inputs.curved, inputs.heavy
    return {
        "family": {
            "name": family.name,
            "kind": family.kind,
            "options": family.options if family.builtin else None,
            "parameters": likelihood.names,
            "quasi": likelihood.quasi,
            "fixed": list(likelihood.model.fixed.items()),
        },
        "inputs": [
            {
                "column": column,
                "knots": knots.tolist(),
                "scores": scores.tolist(),
                "curved": curved,
                "heavy": heavy,
            }
            for column, knots, scores, curved, heavy in zip(*fields, strict=True)
        ],
        "reads": problem.wiring.allowed,
        "fixed_terms": list(problem.wiring.fixed.items()),
        "t_centre": problem.t_centre,
        "curves": [
            {
                "column": curve.column,
                "knots": curve.knots,
                "table": curve.table,
                "corners": curve.corners,
                "steps": curve.steps,
            }
            for curve in likelihood.curves
        ],
        "priors": [(name, *describe_prior(prior)) for name, prior in problem.priors.items()],
    }


def unpack_problem(saved: Tree, data: Dataset, given: Given) -> Problem:
    def each_input(key: str) -> tuple:
        return tuple(entry[key] for entry in saved["inputs"])

    knots, scores = (tuple(map(np.array, each_input(key))) for key in ("knots", "scores"))
    curved, heavy = each_input("curved"), each_input("heavy")
    curves = [
        Curve(
            each["column"],
            tensor(each["knots"], given.device),
            tensor(each["table"], given.device),
            tuple(each["corners"]),
            tuple(map(tuple, each["steps"])),
        )
        for each in saved["curves"]
    ]
    return Problem(
        data,
        _bind(_family(saved["family"], given), saved["family"], curves, data, given.device),
        InputMap(each_input("column"), knots, scores, curved, heavy),
        Wiring(tuple(map(tuple, saved["reads"])), curved, heavy, dict(saved["fixed_terms"])),
        tensor(saved["t_centre"], given.device),
        {
            name: build_prior(kind, [tensor(each, given.device) for each in arguments])
            for name, kind, arguments in saved["priors"]
        },
    )


def _family(saved: Tree, given: Given) -> Family:
    name, keyword = saved["name"], saved["kind"]
    passed = {Family.kind: given.family, Loss.kind: given.loss}
    own = passed.pop(keyword)
    if any(other is not None for other in passed.values()):
        raise ValueError(f"This fit was made with {keyword}= '{name}'; pass only that keyword.")
    if own is None and saved["options"] is None:
        raise ValueError(
            f"This fit was made with your own {keyword} '{name}', and a file holds no code. Pass "
            f"it in again: bd.load(path, {keyword}={name})."
        )
    if keyword == Loss.kind:
        return families.from_loss(own, len(saved["parameters"]))
    return families.resolve(name, **saved["options"]) if own is None else families.resolve(own)


def _bind(
    family: Family, saved: Tree, curves: list[Curve], data: Dataset, device: torch.device
) -> Likelihood:
    uncentred = torch.zeros(data.t.shape[-1], dtype=torch.float64, device=device)
    likelihood = families.bind(
        family,
        tensor_rows(data, uncentred),
        outcome=data.outcome,
        terms=data.terms,
        alternatives=data.alternatives,
        fixed=dict(saved["fixed"]),
    )
    likelihood = add_first_stage(likelihood, data, tensor_rows(data, uncentred))
    if curves:
        likelihood = likelihood.with_curves(curves, data.terms, data.alternatives)
    for fact, found in ("parameters", list(likelihood.names)), ("quasi", likelihood.quasi):
        if found != saved[fact]:
            raise ValueError(
                f"'{family.name}' is not the saved fit's '{saved['name']}': it has {fact}={found}, "
                f"and the fit had {fact}={saved[fact]}."
            )
    return likelihood
