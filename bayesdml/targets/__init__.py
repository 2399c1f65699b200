"""Questions to ask of a fit."""

from bayesdml.estimand import Estimand, Target


class Slope(Target):
    def estimand(self, state, inverse_curvature):
        likelihood = state.problem.likelihood
        at = list(likelihood.slopes)
        terms = tuple(likelihood.terms[p] for p in at)
        return Estimand(
            "slope", terms, likelihood.family.link, lambda s: s.theta[..., at], uses_treatment=False
        )


def resolve(target, by=None):
    return Slope() if target == "slope" else target
