"""Uses of a fit beyond its targets: predictions, ArviZ, refits, tests and bounds."""
