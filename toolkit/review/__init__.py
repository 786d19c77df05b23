"""What changed between two models, and pictures and texts of one."""
