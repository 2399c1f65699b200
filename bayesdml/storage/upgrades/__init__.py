"""The chain of steps from each released format version to the next.

A step reads and writes plain documents. It never calls the schema, which moves on without it.
"""

from bayesdml.storage.container import VERSION
from bayesdml.storage.tree import Document
from bayesdml.storage.upgrades import version_1

# Version 3 only adds keys, which an older release would ignore at the cost of wrong answers.
_STEPS = {1: version_1.upgrade, 2: lambda document: document}


def upgrade(document: Document, version: int) -> Document:
    """The same fit in the current version."""
    for step in range(version, VERSION):
        document = _STEPS[step](document)
    return document
