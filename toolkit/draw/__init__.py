"""Pictures of a model, and of a change to one."""
