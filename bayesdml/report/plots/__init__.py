"""Matplotlib figures. Importing this package imports matplotlib, so callers do it on first use."""
