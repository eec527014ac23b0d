from . import draws as draws
from . import spatial as spatial
from .api.checking import check as check
from .api.derived import equilibrium as equilibrium
from .api.derived import growth_rate as growth_rate
from .api.derived import reproduction_number as reproduction_number
from .api.filter_result import FilterResult as FilterResult
from .api.filtering import filter as filter
from .api.fitting import Fit as Fit
from .api.fitting import fit as fit
from .api.forecasting import Forecast as Forecast
from .api.forecasting import forecast as forecast
from .api.simulating import simulate as simulate
from .api.storage import load_fit as load_fit
from .distributions.continuous import (
    ContinuousTimeStateTransitionModel as ContinuousTimeStateTransitionModel,
)
from .distributions.deterministic import (
    DeterministicStateTransitionModel as DeterministicStateTransitionModel,
)
from .distributions.deterministic import ode_model as ode_model
from .distributions.discrete import (
    DiscreteTimeStateTransitionModel as DiscreteTimeStateTransitionModel,
)
from .distributions.events import EventList as EventList
from .distributions.named import as_distribution as as_distribution
from .errors import InputError as InputError
from .model.loading import load as load
from .model.model import Model as Model
from .model.parts import Array as Array
from .model.parts import Delay as Delay
from .model.parts import Distances as Distances
from .model.parts import Flow as Flow
from .model.parts import Initialise as Initialise
from .model.parts import Latent as Latent
from .model.parts import Observation as Observation
from .model.priors import Prior as Prior
from .model.strata import Regroup as Regroup
from .model.strata import Setting as Setting
from .model.strata import Stages as Stages
from .model.strata import Strains as Strains
from .model.strata import Stratum as Stratum
from .model.strata import Travel as Travel
from .settings import LiuWest as LiuWest
from .settings import ParticleFilter as ParticleFilter
from .state_space import StateSpace as StateSpace
