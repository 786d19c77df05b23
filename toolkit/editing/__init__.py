"""Edits to a model's text that touch only the lines concerned."""

from nnefkit.editing.editor import Editor as Editor
