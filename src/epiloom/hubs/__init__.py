"""The hubverse: its files, its rules and its scores. It knows nothing of models."""
