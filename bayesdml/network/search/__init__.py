"""Candidates for the hidden layer, scored without fitting them."""

from bayesdml.network.search.proposals import Search

__all__ = ["Search"]
