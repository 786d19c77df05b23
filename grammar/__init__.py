"""NNEF as text: the syntax tree, its parser and printer, and diagnostics."""
