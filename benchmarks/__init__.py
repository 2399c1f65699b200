"""Simulation designs, and programs that measure coverage, speed and scaling."""
