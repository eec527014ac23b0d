"""State-transition models as distributions over their events, with gemlib's interface."""

from epiloom.distributions.continuous import ContinuousTimeStateTransitionModel
from epiloom.distributions.deterministic import DeterministicStateTransitionModel, ode_model
from epiloom.distributions.discrete import DiscreteTimeStateTransitionModel
from epiloom.distributions.events import EventList

__all__ = [
    "ContinuousTimeStateTransitionModel",
    "DeterministicStateTransitionModel",
    "DiscreteTimeStateTransitionModel",
    "EventList",
    "ode_model",
]
