from . import draws as draws
from . import mcmc as mcmc
from . import spatial as spatial
from .api.backtests.result import Backtest as Backtest
from .api.backtests.running import backtest as backtest
from .api.checking import check as check
from .api.derived import equilibrium as equilibrium
from .api.derived import growth_rate as growth_rate
from .api.derived import reproduction_number as reproduction_number
from .api.filter_result import FilterResult as FilterResult
from .api.filtering import filter as filter
from .api.fit_result import Fit as Fit
from .api.fitting import fit as fit
from .api.forecasting import Forecast as Forecast
from .api.forecasting import forecast as forecast
from .api.likelihood import likelihood_factor as likelihood_factor
from .api.likelihood import log_likelihood as log_likelihood
from .api.mixture import Mixture as Mixture
from .api.pieces import take_apart as take_apart
from .api.scenarios import Scenarios as Scenarios
from .api.scenarios import scenarios as scenarios
from .api.score_result import Scores as Scores
from .api.scoring import score as score
from .api.simulating import simulate as simulate
from .api.stepper import Stepper as Stepper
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
from .hubs.validation import validate as validate
from .methods import ABC as ABC
from .methods import EKI as EKI
from .methods import IF2 as IF2
from .methods import MAP as MAP
from .methods import MLE as MLE
from .methods import NUTS as NUTS
from .methods import PMMH as PMMH
from .methods import Automatic as Automatic
from .methods import Events as Events
from .methods import LiuWest as LiuWest
from .model.covariates import Covariate as Covariate
from .model.latents import Latent as Latent
from .model.loading import load as load
from .model.model import Model as Model
from .model.noises import Noise as Noise
from .model.observations import Delay as Delay
from .model.observations import Observation as Observation
from .model.observations import Signal as Signal
from .model.observations import Vintages as Vintages
from .model.parts import Array as Array
from .model.parts import Distances as Distances
from .model.parts import Flow as Flow
from .model.parts import Initialise as Initialise
from .model.priors import Prior as Prior
from .model.seasons import Harmonic as Harmonic
from .model.seasons import Intervention as Intervention
from .model.seasons import Season as Season
from .model.strata import Regroup as Regroup
from .model.strata import Setting as Setting
from .model.strata import Stages as Stages
from .model.strata import Strains as Strains
from .model.strata import Stratum as Stratum
from .model.strata import Travel as Travel
from .settings import BlockFilter as BlockFilter
from .settings import EnsembleFilter as EnsembleFilter
from .settings import ParticleFilter as ParticleFilter
from .settings import UnscentedFilter as UnscentedFilter
from .state_space import Blocks as Blocks
from .state_space import StateSpace as StateSpace
