"""Build the search again from its evaluations, after some of them have changed."""

import logging

import attrs
import numpy as np

from esker.errors import InputError
from esker.search.archive import INITIAL_ID, Archive
from esker.search.evaluations import Evaluations
from esker.search.protocol import Start
from esker.search.run import Run
from esker_runtime.problem.earlier_rows import EarlierRows
from esker_runtime.session.issuing import update_pending_archive
from esker_runtime.session.pending import PendingPoints

MAX_ROW_COUNT, MAX_ELEMENT_COUNT = 2000, 2**17  # of an archive that only corrections need
MIN_SIGMA_FRACTION = 1e-6  # of sigma0
RELATIVE_TOLERANCE = 1e-4  # covers values rounded to five significant digits
NOISE_TOLERANCE = 0.5  # in standard deviations of all rows; a measurement does not repeat exactly

log = logging.getLogger("esker")


def allow_corrections(run: Run) -> None:
    """Keep the first evaluations in full, even if no part reads the archive."""
    archive = run.tracker.archive = run.tracker.archive or Archive(run.context.space)
    archive.detail_count = min(MAX_ROW_COUNT, MAX_ELEMENT_COUNT // len(run.context.initial.point))


def forbid_corrections(run: Run) -> None:
    if not run.builder.needs_archive:
        run.tracker.archive = None
    elif run.tracker.archive:
        run.tracker.archive.detail_count = 0


def split_archive(archive: Archive) -> tuple[Evaluations, Evaluations]:
    """Return the rows of `initial`, and the run's own evaluations."""
    rows = archive.evaluations
    count = list(rows.ids).count(INITIAL_ID)
    return rows[:count], rows[count:]


def read_all_evaluations(run: Run) -> Evaluations:
    if archive := run.tracker.archive:
        evaluations = split_archive(archive)[1]
        if len(evaluations) >= run.tracker.evaluation_count and not archive.first_rows[0]:
            return evaluations
    raise InputError(
        "correct() requires all evaluations, which this run no longer has. Without a store, a "
        f"run keeps at most {MAX_ROW_COUNT}. Pass store= when you create the Optimizer."
    )


def find_row(evaluations: Evaluations, point_id: int) -> int:
    """A negative id counts the injected rows, which share one id."""
    injected_rows = np.flatnonzero(np.array(evaluations.ids) < 0)
    if 0 < -point_id <= len(injected_rows):
        return int(injected_rows[-point_id - 1])
    if point_id not in evaluations.ids:
        raise InputError(
            f"correct() received the point id {point_id}, which has no value. Pass the id of an "
            "evaluated point, or use tell() for a pending one."
        )
    return list(evaluations.ids).index(point_id)


def replace_evaluations(run: Run, pending: PendingPoints, evaluations: Evaluations) -> None:
    """Make these the run's evaluations, find the incumbent, and start a new search around it."""
    tracker = run.tracker
    tracker.clear_incumbent()
    tracker.is_noisy = False  # the best observation is the result until there is a new estimate
    if old_archive := tracker.archive:
        tracker.archive = Archive(run.context.space)
        initial_rows = split_archive(old_archive)[0]
        if initial_rows and (initial_rows.constraints is None or tracker.ordering.layout.size):
            tracker.archive.add(initial_rows)
        tracker.archive.detail_count = old_archive.detail_count + len(evaluations)
    if len(evaluations):
        run.record(evaluations)
    rebuild_search(run, pending, fit_start(run, evaluations))


def rebuild_search(run: Run, pending: PendingPoints, start: Start | None = None) -> None:
    """The archive holds the waiting results. The pending points now belong to no phase."""
    pending.results, pending.result_routes = [], {}
    update_pending_archive(run, pending)
    run.start_search(start)


def fit_start(run: Run, evaluations: Evaluations) -> Start | None:
    """Centre on the best row, with the distance of the next best ones as the step size."""
    initial, popsize = run.context.initial, run.context.popsize
    if not (count := np.count_nonzero(evaluations.values < np.inf)):
        return None
    ranked, n = evaluations[run.tracker.ordering.rank(evaluations)[:count]], len(initial.mean)
    best_points, fraction = ranked.points[: max(popsize, n + 1), :n], 1.0
    if len(ranked) > len(best_points):
        steps = (best_points[1:] - best_points[0]) / (initial.sigma * initial.coordinate_scaling)
        fraction = float(np.clip(np.sqrt(np.mean(steps**2)), MIN_SIGMA_FRACTION, 1))
    distribution = initial.move_to(ranked.points[0].copy())._replace(sigma=fraction * initial.sigma)
    # In one ranking, the rows of many generations would all point the same way and inflate sigma.
    return Start(distribution, evaluations=ranked[: max(1, popsize // 2)])


def add_initial_rows(run: Run, pending: PendingPoints, earlier: EarlierRows) -> None:
    """Defer rows with unnamed constraints or residuals, which f may define differently."""
    if not (archive := run.tracker.archive):
        return
    rows = attrs.evolve(earlier.ranked, ids=[INITIAL_ID] * len(earlier.ranked), details=None)
    has_residuals = rows.outputs is not None and run.context.domain.objective_count == 1
    if earlier.layout and not has_residuals:
        run.require_slots(earlier.layout)
        run.tracker.ordering.layout = earlier.layout
        archive.add(rows)
    else:
        pending.initial_rows = rows


def release_initial_rows(run: Run, pending: PendingPoints) -> None:
    """Once f has reproduced the best row, rebuild the search with all rows in its archive."""
    rows, archive = pending.initial_rows, run.tracker.archive
    assert rows is not None and archive
    evaluated = archive.evaluations
    repeats = evaluated[(evaluated.points == rows.points[0]).all(axis=1)]
    if not len(repeats) and len(evaluated) < len(rows):
        return
    pending.initial_rows, has_objectives = None, run.context.domain.objective_count > 1
    if (
        len(repeats)
        and _is_reproduced(rows.constraints, repeats.constraints, NOISE_TOLERANCE)
        and _is_reproduced(rows.outputs, repeats.outputs, NOISE_TOLERANCE * has_objectives)
    ):
        archive.add(rows)
        rebuild_search(run, pending)
    else:
        log.warning("The rows of initial only set the start, since f now gives other outputs.")


def _is_reproduced(expected: np.ndarray | None, actual: np.ndarray | None, noise: float) -> bool:
    """Compare the first rows, relative to each column's typical magnitude and to its spread."""
    if expected is None or actual is None:
        return expected is actual
    if expected.shape[1] != actual.shape[1]:
        return False
    magnitudes = np.maximum(abs(expected[0]), np.median(np.nan_to_num(abs(expected)), axis=0))
    tolerances = RELATIVE_TOLERANCE * magnitudes + noise * np.nan_to_num(expected).std(axis=0)
    return bool((abs(expected[0] - actual[0]) <= tolerances).all())
