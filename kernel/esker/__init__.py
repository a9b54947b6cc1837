"""Black-box optimisation with evolution strategies, assembled from plugins."""

from esker import fields
from esker.composition.composition import Composition, compose
from esker.composition.registry import register
from esker.composition.schedule import Condition, Phase
from esker.composition.slots import Slot, SlotFacts
from esker.core.discovery import call_hook, declare_hook
from esker.core.distribution import Distribution, InitialDistribution
from esker.core.domain import Bounds, ConstraintLayout, Domain, IntegerGrid, LinearConstraints, clip
from esker.core.hookspecs import hookimpl
from esker.core.population import EvaluatedPoints, Population
from esker.core.state import RunStatus, State
from esker.core.types import Matrix, Model, Points, Repaired, Rows, Signals, Stop, Vector, Weights
from esker.errors import CompositionError, EskerError, InputError, PartError, StoreError
from esker.fields import part
from esker.namespace import SINGLE_RUN, Array, Namespace
from esker.schema import stateful
from esker.search import hookspecs  # noqa: F401 (it declares the hooks)
from esker.search.archive import INITIAL_ID, Archive
from esker.search.builder import compute_default_popsize
from esker.search.context import SearchContext
from esker.search.evaluations import Evaluations
from esker.search.loop_proposer import LoopProposer
from esker.search.loop_search import LoopSearch
from esker.search.ordering import Ordering
from esker.search.phase_run import PhaseRun
from esker.search.protocol import (
    InverseHessian,
    Recommendation,
    Search,
    SearchReport,
    Start,
)
from esker.search.stages import Request

# isort: split
# These load on first use. They are the kernel's only imports from the packages above it.
lazy from esker import testing
lazy from esker_runtime.api.batch import BatchOptimizer, BatchResult, minimize_batch
lazy from esker_runtime.api.minimize import minimize
lazy from esker_runtime.api.optimizer import Optimizer
lazy from esker_runtime.api.result import Result
lazy from esker_runtime.api.stored_runs import plot, read_store
lazy from esker_runtime.execution.programs.program import Program
lazy from esker_runtime.integrations.optuna_sampler import OptunaSampler as OptunaSampler
lazy from esker_runtime.integrations.scipy_minimize import scipy_method
lazy from esker_runtime.problem.evaluation import Evaluation
lazy from esker_runtime.problem.prediction import Prediction
lazy from esker_runtime.problem.space import Choice, Float, Int, Space
lazy from esker_runtime.session.observer import Observer, RunView

# Without OptunaSampler, so that `import *` does not require Optuna.
__all__ = [
    "INITIAL_ID",
    "SINGLE_RUN",
    "Archive",
    "Array",
    "BatchOptimizer",
    "BatchResult",
    "Bounds",
    "Choice",
    "Composition",
    "CompositionError",
    "Condition",
    "ConstraintLayout",
    "Distribution",
    "Domain",
    "EskerError",
    "EvaluatedPoints",
    "Evaluation",
    "Evaluations",
    "Float",
    "InitialDistribution",
    "InputError",
    "Int",
    "IntegerGrid",
    "InverseHessian",
    "LinearConstraints",
    "LoopProposer",
    "LoopSearch",
    "Matrix",
    "Model",
    "Namespace",
    "Observer",
    "Optimizer",
    "Ordering",
    "PartError",
    "Phase",
    "PhaseRun",
    "Points",
    "Population",
    "Prediction",
    "Program",
    "Recommendation",
    "Repaired",
    "Request",
    "Result",
    "Rows",
    "RunStatus",
    "RunView",
    "Search",
    "SearchContext",
    "SearchReport",
    "Signals",
    "Slot",
    "SlotFacts",
    "Space",
    "Start",
    "State",
    "Stop",
    "StoreError",
    "Vector",
    "Weights",
    "call_hook",
    "clip",
    "compose",
    "compute_default_popsize",
    "declare_hook",
    "fields",
    "hookimpl",
    "minimize",
    "minimize_batch",
    "part",
    "plot",
    "read_store",
    "register",
    "scipy_method",
    "stateful",
    "testing",
]
