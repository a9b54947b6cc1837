"""The stored kinds and keys of the kernel's classes. Parts declare their own with `stateful`."""

import esker_runtime.session.session  # noqa: F401 (its imports declare kinds)
from esker.composition.composition import Composition
from esker.composition.registry import registry
from esker.composition.schedule import Phase, ScheduledPart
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
from esker.search.batch import Batch
from esker.search.builder import SearchBuilder
from esker.search.context import SearchContext
from esker.search.evaluations import Evaluations
from esker.search.loop_proposer import LayerProposer, LoopProposer, ScheduleSearch
from esker.search.loop_search import LoopSearch
from esker.search.ordering import Ordering
from esker.search.phase_run import PhaseRun
from esker.search.protocol import InverseHessian, Recommendation, SearchReport, Start
from esker.search.run import Run
from esker.search.scheduler import Scheduler
from esker.search.stages import EvaluationStage
from esker.search.steady_state import Sample, SteadyState
from esker.search.tracker import RunTracker
from esker_runtime.problem.evaluation import Evaluation

# A class from attrs has the keys of its fields.
KERNEL_KINDS: list[tuple[type, str, str]] = [
    (
        Archive,
        "archive",
        "space pending_points max_row_count detail_count row_count tables first_rows",
    ),
    (
        Batch,
        "batch",
        "phase first_id filters proposed_points points seeds unissued_rows omitted_rows "
        "missing_count results",
    ),
    (Bounds, "bounds", "lower upper tiles tile_shape"),
    (Composition, "composition", "slots popsize reference phases"),
    (ConstraintLayout, "constraint-layout", "tolerance size inequality_count scales"),
    (Distribution, "distribution", "mean sigma scale coordinate_scaling model labels xp"),
    (
        Domain,
        "domain",
        "lower upper shape grid choices linear_constraints objective_count conditions "
        "has_known_function",
    ),
    (EvaluatedPoints, "evaluated-points", "x values columns"),
    (Evaluation, "evaluation", "value constraints info equalities error residuals"),
    (
        EvaluationStage,
        "evaluation-stage",
        "search loop_search key requested_rows points trials constraint_rows details inner_seeds "
        "seeds",
    ),
    (Evaluations, "evaluations", "ids points values constraints outputs details"),
    (
        InitialDistribution,
        "initial-distribution",
        "mean sigma coordinate_scaling correlation labels probabilities shift directions",
    ),
    (IntegerGrid, "integer-grid", "columns low high is_log"),
    (InverseHessian, "inverse-hessian", "value factor"),
    (LayerProposer, "layer-proposer", "order context search"),
    (LinearConstraints, "linear-constraints", "matrix lower upper"),
    (Loop, "loop", "parts inactive_keys streams state stop"),
    (
        LoopProposer,
        "loop-proposer",
        "context search restart_rule final_stop supports_async keeps_bounds batch_id steady_state"
        " evaluation_count",
    ),
    (LoopSearch, "loop-search", "loop batch_count batch_points seeds needs_info"),
    (Ordering, "ordering", "layout calibration_rows"),
    (Phase, "phase", ""),
    (
        PhaseRun,
        "phase-run",
        "scheduled context phase slot part label is_sequential is_supervising is_started "
        "is_finished is_discarded next_id pending_count open_batch",
    ),
    (Population, "population", "z y x values order foreign proposed columns"),
    (RandomStreams, "random-streams", "seed generators"),
    (
        Recommendation,
        "recommendation",
        "point value standard_error constraints target_margin overrides_feasible",
    ),
    (
        Run,
        "run",
        "tracker builder context start scheduler plain_loop inverse_hessian other_row_count "
        "supports_async=_supports_async",
    ),
    (RunStatus, "run-status", "tracker"),
    (
        RunTracker,
        "run-tracker",
        "ordering archive is_noisy budget target max_time remaining_time=deadline "
        "evaluation_count issued_count failure_count best_point best_value best_violation "
        "best_constraints best_details best_id recommendation front_estimate",
    ),
    (Sample, "sample", "generation x unmutated_x y z is_foreign columns"),
    (ScheduleSearch, "schedule-search", "scheduler layer_label selections"),
    (ScheduledPart, "scheduled-part", "phase slot part label"),
    (
        Scheduler,
        "scheduler",
        "requested_context context all_phases phases searches filters is_padded stop "
        "remaining_budget",
    ),
    (
        SearchBuilder,
        "search-builder",
        "seed streams layer_parts latest_loop loop_count run_count finished_generation_count "
        "issued_counts evaluation_counts is_async needs_archive",
    ),
    (SearchContext, "search-context", ""),
    (SearchReport, "search-report", ""),
    (Start, "start", "distribution popsize evaluations is_resumed"),
    (
        State,
        "state",
        "domain initial popsize status bounds filled_slots distribution population n generation "
        "weights signals survivors injected history z_mean y_mean xp",
    ),
    (
        SteadyState,
        "steady-state",
        "search loop state unissued issued arrived concurrency sampled_generation",
    ),
    (Stop, "stop", "name message success final"),
    (
        Weights,
        "weights",
        "signed positive negative parent_count active mu_eff use_signed_mean_update survivors",
    ),
]

SECOND_VERSIONS = (
    *(Archive, Composition, LoopSearch, Run),
    *(SearchBuilder, SearchContext, SearchReport, SteadyState),
)
# Fields that take their default if an older file lacks them.
ADDED_KEYS = {
    "kernel.domain": {"conditions", "has_known_function"},
    "kernel.run-tracker": {"front_estimate"},
    "kernel.recommendation": {"overrides_feasible"},
}

for cls, kind, keys in KERNEL_KINDS:
    stateful(f"kernel.{kind}", keys, version=2 if cls in SECOND_VERSIONS else 1)(cls)


def get_schemas() -> dict[str, StateSchema]:
    """Return the schemas of the kernel and of all installed parts, by kind."""
    registry.get_entries(PRESET)
    return SCHEMAS
