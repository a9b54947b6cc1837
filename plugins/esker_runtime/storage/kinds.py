"""The stored kinds and keys of the kernel's classes. Parts declare their own with `stateful`."""

import esker_runtime.session.session  # noqa: F401 (its imports declare kinds)
from esker.composition.composition import Composition
from esker.composition.registry import registry
from esker.composition.slots import PRESET
from esker.core.dispatch import RandomStreams
from esker.core.distribution import Distribution, InitialDistribution
from esker.core.domain import Bounds, ConstraintLayout, Domain, IntegerGrid, LinearConstraints
from esker.core.loop import Loop
from esker.core.population import EvaluatedPoints, Population
from esker.core.state import RunStatus, State
from esker.core.types import Stop, Weights
from esker.schema import SCHEMAS, StateSchema, stateful
from esker.search.archive import Archive
from esker.search.builder import SearchBuilder
from esker.search.context import SearchContext
from esker.search.evaluations import Evaluations
from esker.search.loop_search import LoopSearch
from esker.search.ordering import Ordering
from esker.search.protocol import InverseHessian, Recommendation, SearchReport
from esker.search.run import Run
from esker.search.stages import EvaluationStage
from esker.search.steady_state import Sample, SteadyState
from esker.search.tracker import RunTracker
from esker_runtime.problem.evaluation import Evaluation

KERNEL_KINDS: list[tuple[type, str, str]] = [
    (Archive, "archive", "pending_points max_row_count tables=_tables row_count=_row_count"),
    (Bounds, "bounds", "lower upper tiles tile_shape"),
    (Composition, "composition", "slots popsize reference"),
    (ConstraintLayout, "constraint-layout", "tolerance size inequality_count scales"),
    (Distribution, "distribution", "mean sigma scale coordinate_scaling model labels xp"),
    (Domain, "domain", "lower upper shape grid choices linear_constraints objective_count"),
    (LinearConstraints, "linear-constraints", "matrix lower upper"),
    (EvaluatedPoints, "evaluated-points", "x values columns"),
    (Evaluation, "evaluation", "value constraints info equalities error residuals"),
    (Evaluations, "evaluations", "ids points values constraints outputs details"),
    (
        EvaluationStage,
        "evaluation-stage",
        "search loop_search key requested_rows points trials constraint_rows details inner_seeds "
        "seeds",
    ),
    (
        InitialDistribution,
        "initial-distribution",
        "mean sigma coordinate_scaling correlation labels probabilities shift directions",
    ),
    (IntegerGrid, "integer-grid", "columns low high is_log"),
    (InverseHessian, "inverse-hessian", "value factor"),
    (Loop, "loop", "parts inactive_keys streams state stop"),
    (LoopSearch, "loop-search", "loop batch_count batch_points seeds steady_state needs_info"),
    (Sample, "sample", "generation x unmutated_x y z is_foreign columns"),
    (SteadyState, "steady-state", "loop unissued issued arrived concurrency sampled_generation"),
    (Ordering, "ordering", "layout calibration_rows"),
    (Population, "population", "z y x values order foreign proposed columns"),
    (RandomStreams, "random-streams", "seed generators"),
    (Recommendation, "recommendation", "point value standard_error constraints target_margin"),
    (
        Run,
        "run",
        "tracker builder context point_bounds has_bounds search inverse_hessian layer_row_count",
    ),
    (RunStatus, "run-status", "tracker"),
    (
        RunTracker,
        "run-tracker",
        "ordering archive is_noisy budget target max_time remaining_time=deadline evaluation_count "
        "issued_count failure_count best_point best_value best_violation best_constraints "
        "best_details best_id recommendation",
    ),
    (
        SearchBuilder,
        "search-builder",
        "seed streams layer_parts layer_searches loop_count run_count finished_generation_count "
        "resume_point latest_loop composition",
    ),
    (
        SearchContext,
        "search-context",
        "factory layer_slots composition domain initial popsize batch_size status ordering rng",
    ),
    (
        SearchReport,
        "search-report",
        "is_noisy recommendation reserved_evaluation_count inverse_hessian",
    ),
    (
        State,
        "state",
        "domain initial popsize status bounds filled_slots distribution population n generation "
        "weights signals survivors injected history z_mean y_mean xp",
    ),
    (Stop, "stop", "name message success final"),
    (
        Weights,
        "weights",
        "signed positive negative parent_count active mu_eff use_signed_mean_update survivors",
    ),
]
for cls, kind, keys in KERNEL_KINDS:
    stateful(f"kernel.{kind}", keys)(cls)


def get_schemas() -> dict[str, StateSchema]:
    """Return the schemas of the kernel and of all installed parts, by kind."""
    registry.get_entries(PRESET)
    return SCHEMAS
