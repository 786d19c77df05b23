"""A model as a graph of the calls that its author wrote. It needs no model that checks."""
