"""Data augmentation: Markov chains over the parameters and all the hidden events."""

from epiloom.inference.events.engine import fit
from epiloom.inference.events.suitability import can_fit

__all__ = ["can_fit", "fit"]
