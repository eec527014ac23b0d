"""The description of a model, and its meaning at one instant."""
