"""Makes a model from other material: libraries, weights, new shapes and other models."""
