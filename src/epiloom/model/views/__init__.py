"""Ways of looking at a model."""
