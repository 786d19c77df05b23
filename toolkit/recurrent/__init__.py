"""Recurrent networks: expanding the block operations, and finding LSTMs in loops."""
