"""One HTML page about a stored run. It loads nothing, and runs no script."""

import math
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from esker.core.types import Rows, Vector
from esker_runtime.analysis.dataset import Dataset, Design
from esker_runtime.analysis.multipliers import estimate_multipliers, find_active_limits
from esker_runtime.analysis.sensitivity import ModelUnavailableError, fit_local_model
from esker_runtime.plotting import report_figures as figures
from esker_runtime.plotting import report_tables as tables
from esker_runtime.plotting.canvas import render_svg
from esker_runtime.plotting.charts import plot_diagnostics
from esker_runtime.plotting.fronts import FrontTrace, plot_fronts
from esker_runtime.plotting.loading import build_dataset, fit_predictor, locate_design
from esker_runtime.plotting.marks import thin_rows
from esker_runtime.plotting.quantities import (
    DIGIT_COUNT,
    format_duration,
    format_estimate,
    format_nested,
    format_number,
    format_time,
)
from esker_runtime.plotting.report_model import describe_model
from esker_runtime.plotting.workload import compute_workload, group_failures
from esker_runtime.problem.objectives import read_objectives
from esker_runtime.storage.store.reading import Status
from esker_runtime.storage.store.table import StoreTable

MAX_ROW_COUNT = 30  # of each table
MAX_LISTED_VARIABLE_COUNT = 10_000
MIN_MODELLED_ROW_COUNT = 6
MAX_FRONT_ROW_COUNT = 12
MAX_MODELLED_OUTPUT_COUNT = 24
MAX_PLOTTED_VARIABLE_COUNT = 8
MAX_SLICE_COUNT = 5  # of variables, and of outputs
OPTIONAL_FIELDS: dict[str, Any] = dict.fromkeys(("standard_error", "residuals", "hypervolume"))

type Section = dict[str, Any]


def render_page(name: str, status: Status, table: StoreTable, standard_errors: Any) -> str:
    """`table` is at least as recent as `status`. `standard_errors` is like x, or None."""
    data, result = build_dataset(table), OPTIONAL_FIELDS | status.fields
    front, design = None, None
    if len(data.objectives) > 1:
        front, design = _describe_front(table, data)
    elif not math.isnan(result["fun"]):
        design = locate_design(table, data, result["x"], result["fun"])
    estimate = None if front or result["standard_error"] is None else result["fun"]
    constraints = tables.list_constraints(data, design) if design else []
    effects = design and _describe_effects(data, design, constraints, estimate)
    if effects and any(
        a == b
        for _, *limits in table.layout.variables.linear_blocks
        for a, b in zip(*limits, strict=True)
    ):  # no variable can move alone
        effects["model_error"] = "A linear equality ties the variables together."
    near_names = effects.get("active_names", ()) if effects else ()
    constraints = [
        row._replace(status="nearly active")
        if row.status == "inactive" and row.output.name in near_names
        else row
        for row in constraints
    ]
    errors = _list_standard_errors(table, standard_errors)
    history = status.read_history()
    if "names" in history and not table.layout.variables.space:  # the store's x1 is x[0] there
        history["names"] = np.array([v.name for v in data.variables if v.lower < v.upper])
    diagnostics = plot_diagnostics(history)
    workload = compute_workload(data, table.problem["workers"] or 1)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "number": format_number,
        "estimate": format_estimate,
        "nested": format_nested,
        "duration": format_duration,
        "time": format_time,
        "grouped": "{:,.0f}".format,
    }
    page = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(page).render(
        name=table.problem.get("title") or name,
        known_constraints=[*names for names in table.layout.variables.linear_names],
        best_measured=None if front or estimate is None else figures.compute_best_values(data)[-1],
        model=_describe_global_model(table, data, design, result["standard_error"] is not None),
        experiments=tables.list_experiments(build_dataset(table, is_earlier=True), data),
        status=status,
        result=result,
        max_row_count=MAX_ROW_COUNT,
        has_budget=math.isfinite(status.budget),
        objectives=data.objectives,
        estimate=estimate,
        front=front,
        design=design and _describe_design(data, design, errors),
        constraints=constraints,
        progress=_describe_progress(data, estimate) if len(data.points) else None,
        effects=effects,
        workload=workload,
        workload_figure=workload and render_svg(figures.plot_workload(workload)),
        failures=_describe_failures(data),
        diagnostics=diagnostics and render_svg(diagnostics),
        correlated_pairs=tables.find_correlated_pairs(history)[:10],
    )


def _describe_global_model(
    table: StoreTable, data: Dataset, design: Design | None, is_noisy: bool
) -> list[Section]:
    row_count = len(data.find_rows("feasible", "infeasible")) + len(table.earlier_rows)
    if (
        not design
        or len(data.variables) > tables.MAX_FACTOR_COUNT
        or row_count < MIN_MODELLED_ROW_COUNT
    ):
        return []
    blocks = table.layout.variables.linear_blocks
    with np.errstate(all="ignore"):  # a run may have diverged
        return describe_model(data, design, fit_predictor(table, is_noisy), blocks)


def _list_standard_errors(table: StoreTable, errors: Any) -> list[float]:
    variables = table.layout.variables
    if errors is None or variables.space:
        return [(errors or {}).get(name, math.nan) for name in variables.names]
    return variables.to_cells(errors)


def _describe_design(data: Dataset, design: Design, errors: list[float]) -> Section:
    rows = tables.list_variables(data, design, errors)
    bound_count = sum(row["bound"] in ("lower", "upper") for row in rows)
    if is_long := len(rows) > MAX_ROW_COUNT:
        rows.sort(key=lambda row: row["bound"] in (None, "fixed"))
    listed = data.variables[: MAX_LISTED_VARIABLE_COUNT * is_long]
    return {
        "id": int(data.columns["id"][design.row]),
        "is_feasible": data.columns["status"][design.row] == "feasible",
        "objective_values": [float(each.values[design.row]) for each in data.objectives],
        "variables": rows,
        "bound_count": bound_count,
        "has_errors": any(row["error"] for row in rows),
        "listing": tables.format_point(listed, design.point),
        "listed_count": len(listed),
        "outputs": tables.list_outputs(data, design),
    }


def _describe_front(table: StoreTable, data: Dataset) -> tuple[Section | None, Design | None]:
    """The design is the front's point nearest to the ideal one, or the least violating point."""
    if not len(feasible := data.find_rows("feasible")):
        rows = _rank_rows(data)
        return None, Design(data.points[rows[0]], int(rows[0])) if len(rows) else None
    objectives = read_objectives(table.problem["objectives"])
    assert objectives is not None
    costs = data.compute_costs()
    values = np.column_stack([each.values[feasible] for each in data.objectives])
    trace = FrontTrace(*objectives, values, (feasible + 1).astype(float), len(costs))
    rows = feasible[trace.find_front_rows()]
    scales = np.ptp(costs[rows], axis=0)
    offsets = (costs[rows] - costs[rows].min(axis=0)) / np.where(scales > 0, scales, 1)
    is_beyond_reference = (costs[rows] > objectives.signs * objectives.reference).any(axis=1)
    row = int(rows[np.lexsort((np.linalg.norm(offsets, axis=1), is_beyond_reference))[0]])
    variables = data.variables[:MAX_PLOTTED_VARIABLE_COUNT]
    section = {
        "size": len(rows),
        "has_reference": not np.isnan(objectives.reference).all(),
        "figure": render_svg(plot_fronts({"": trace}, show_dominated=True)),
        "headings": [each.name for each in data.objectives] + [each.name for each in variables],
        "rows": tables.list_front_rows(data, thin_rows(rows, MAX_FRONT_ROW_COUNT), len(variables)),
        "last_number": int(rows.max()) + 1,
    }
    return section, Design(data.points[row], row)


@np.errstate(over="ignore")  # the values may be near the largest float
def _describe_progress(data: Dataset, estimate: float | None) -> Section:
    section: Section = {"figure": render_svg(figures.plot_progress(data, estimate))}
    best_values = figures.compute_best_values(data)
    if len(data.objectives) == 1 and estimate is None and not math.isnan(best_values[-1]):
        earlier = best_values[(3 * len(best_values) - 1) // 4]
        tolerance = 10.0**-DIGIT_COUNT * abs(best_values[-1])
        gain = abs(earlier - best_values[-1])
        section["best_number"] = int((abs(best_values - best_values[-1]) <= tolerance).argmax()) + 1
        section["recent_gain"] = None if math.isnan(gain) else gain * (gain > tolerance)
    return section


def _describe_effects(
    data: Dataset, design: Design, constraints: list[tables.ConstraintRow], estimate: float | None
) -> Section:
    outputs = [*data.objectives, *(row.output for row in constraints)][:MAX_MODELLED_OUTPUT_COUNT]
    section: Section = {"output_count": len(data.objectives) + len(constraints)}
    has_values = ~np.isnan(data.points).all(axis=0)
    indices = [
        j for j, each in enumerate(data.variables) if each.lower < each.upper and has_values[j]
    ]
    try:
        local = fit_local_model(data, design, outputs, is_noisy=estimate is not None)
    except ModelUnavailableError as error:
        section["model_error"] = str(error)
    else:
        order, shown = tables.rank_variables(local), outputs[:MAX_SLICE_COUNT]
        values: Vector = np.array([output.values[design.row] for output in shown])
        values[0] = values[0] if estimate is None else estimate
        slices = figures.plot_local_slices(data, design, local, order[:MAX_SLICE_COUNT], values)
        limits = find_active_limits(data, design, local)
        section |= {
            "local": local,
            "outputs": outputs,
            "rows": tables.list_effects(local, order[:MAX_ROW_COUNT]),
            "slices": render_svg(slices),
            "active_names": {limit.name for limit in limits if not limit.is_bound},
        }
        if len(indices) > MAX_PLOTTED_VARIABLE_COUNT:
            indices = list(dict.fromkeys([*local.indices[order].tolist(), *indices]))
        if len(data.objectives) == 1 and data.columns["status"][design.row] == "feasible":
            try:
                section["gains"] = tables.list_gains(estimate_multipliers(data, design, local))
            except ModelUnavailableError as error:
                section["gain_error"] = str(error)
    section["is_subset"] = len(indices) > MAX_PLOTTED_VARIABLE_COUNT
    if indices := indices[:MAX_PLOTTED_VARIABLE_COUNT]:
        ranked = _rank_rows(data)
        ranked = np.append(design.row, ranked[ranked != design.row])
        section["marginals"] = render_svg(figures.plot_marginals(data, design, indices))
        section["parallel"] = render_svg(figures.plot_parallel_coordinates(data, ranked, indices))
    return section


def _rank_rows(data: Dataset) -> Rows:
    """Order the successful rows by violation, and then by the first objective."""
    rows = data.find_rows("feasible", "infeasible")
    violations = data.columns.get("violation", np.zeros(len(data.points)))
    return np.asarray(rows[np.lexsort((data.compute_costs()[rows, 0], violations[rows]))])


def _describe_failures(data: Dataset) -> Section:
    groups, variables = group_failures(data), data.variables[:MAX_PLOTTED_VARIABLE_COUNT]
    return {
        "groups": [
            {
                "cause": cause,
                "count": len(rows),
                "seconds": float(np.nansum(data.columns["duration"][rows])),
                "id": int(data.columns["id"][rows[0]]),
                "point": tables.format_point(variables, data.points[rows[0]])
                + ", …" * (len(variables) < len(data.variables)),
                "error": (data.columns["error"][rows[0]] or "")[:2000],
            }
            for cause, rows in groups[:MAX_ROW_COUNT]
        ],
        "omitted_count": sum(len(rows) for _, rows in groups[MAX_ROW_COUNT:]),
    }
