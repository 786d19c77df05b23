"""Runs a flat graph on numpy arrays."""
