"""Questions to ask of a fit. Each gets all three intervals, and none retrains θ."""

from typing import Any

from bayesdml.estimand import Target
from bayesdml.targets.effects import ame, ate, att, contrast, overlap, slope

NAMED = {"slope": slope, "ate": ate, "ame": ame, "att": att, "overlap": overlap}

__all__ = ["Target", "ame", "ate", "att", "contrast", "overlap", "resolve", "slope"]


def resolve(target: Any, by: Any = None) -> Target:
    """Turn a name into a `Target`."""
    if not isinstance(target, str):
        return target
    if (name := target.strip().lower()) not in NAMED:
        raise ValueError(f"Unknown target {target!r}. Valid targets: {', '.join(NAMED)}.")
    return NAMED[name]()
