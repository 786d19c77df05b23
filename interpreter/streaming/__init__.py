"""Turns a graph over a whole sequence into one that takes a pulse at each run, and feeds it."""
