"""Sound and pictures as the inputs and outputs of a run."""
