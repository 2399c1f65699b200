"""`save` and `load`: between a fit and a file, through the schema and any upgrades."""

from os import PathLike
from pathlib import Path

from bayesdml._util.runtime import isolated
from bayesdml.adoption import PanelEstimator
from bayesdml.estimation import Estimator
from bayesdml.storage import container
from bayesdml.storage.schema.adoption import pack_adoption, unpack_adoption
from bayesdml.storage.schema.encoder import Functions
from bayesdml.storage.schema.estimator import pack_estimator, unpack_estimator
from bayesdml.storage.schema.given import Given
from bayesdml.storage.tree import flatten, unflatten
from bayesdml.storage.upgrades import upgrade


def save(estimator: Estimator, path: str | PathLike[str]) -> None:
    """Write a fit, with its training data, to one file. A failure leaves an existing file whole."""
    with isolated():
        tree = pack_estimator(estimator)
        if isinstance(estimator, PanelEstimator):
            tree["adoption"] = pack_adoption(estimator)
        document = flatten(tree)
    container.write(Path(path).expanduser(), document)


def load(path: str | PathLike[str], given: Given, functions: Functions) -> Estimator:
    """Open a file of this or any earlier format version."""
    version, document = container.read(Path(path).expanduser())
    with isolated():
        try:
            tree = unflatten(upgrade(document, version))
            estimator = unpack_estimator(tree, given, functions)
            return unpack_adoption(tree["adoption"], estimator) if "adoption" in tree else estimator
        except (LookupError, AttributeError, TypeError) as error:
            raise ValueError(f"'{path}' is incomplete or damaged: {error!r}.") from error
