"""`esker tell`: record the values of points from `esker ask`."""

import math

import click

from esker import Result
from esker_cli.formats.files import read_bytes
from esker_cli.formats.results import Changes, Measurement, Permissions, read_results
from esker_cli.formats.sheets import parse_sheets
from esker_cli.options.parsing import parse_point_ids
from esker_cli.options.strategy import plugin_option
from esker_runtime.api.result import build_result
from esker_runtime.plotting.quantities import format_nested, format_number
from esker_runtime.problem.initial import format_ranges
from esker_runtime.problem.table import has_failed
from esker_runtime.session.session import Session
from esker_runtime.storage.store.entries import Entry, read_added_ids, read_best_entries
from esker_runtime.storage.store.resume import open_shared_session
from esker_runtime.storage.store.table import TableLayout
from esker_runtime.storage.store.variables import Variables

WEIGHING_TOLERANCE = 0.01  # relative; a real recipe misses its total by up to this


@click.command("tell")
@click.argument("store", type=click.Path())
@click.argument("results", type=click.Path(allow_dash=True))
@click.option(
    "--correct", metavar="ID,...", multiple=True, help="Replace the recorded results of these ids."
)
@click.option(
    "--actual", is_flag=True, help="The variables' columns have the settings that were used."
)
@click.option("--add", is_flag=True, help="Rows without an id are experiments of your own.")
@plugin_option
def tell_command(
    store: str, results: str, correct: tuple[str, ...], actual: bool, add: bool
) -> None:
    """Record results: a table with the columns id and value, or - for stdin.

    The table is CSV, a workbook, JSON or JSON Lines. Rows without a value are skipped, as are
    rows that are already recorded. Write "nan" for a point that failed.
    """
    permissions = Permissions(parse_point_ids("--correct", correct), actual, add)
    # Read before locking the store, because stdin may block.
    sheets = parse_sheets(results, read_bytes(results))
    with open_shared_session(store) as (session, db):
        variables = Variables(db.get("problem"))
        layout = TableLayout(db, variables, is_complete=False)
        changes = read_results(results, sheets, session, db, layout, permissions)
        session.problem.constraints.equality_slack = WEIGHING_TOLERANCE
        _apply_changes(session, changes)
        pending_count, result = len(session.pending.get_points_by_id()), build_result(session)
        best_entries = read_best_entries(db, variables, 1)
        added_ids = list(read_added_ids(db).values())[::-1][: len(changes.additions)]
    for warning in changes.warnings:
        click.echo(f"Warning: {warning}", err=True)
    for point_id, measurement in (changes.corrections | changes.results).items():
        if differences := _list_differences(measurement, variables):
            click.echo(f"id {point_id}: {'; '.join(differences)}")
    counts = {"Corrected": len(changes.corrections), "Added": len(changes.additions)}
    repeated = f" ({changes.repeated_count} already recorded)" if changes.repeated_count else ""
    click.echo(
        f"Recorded {len(changes.results)}{repeated}. "
        + "".join(f"{label} {count}. " for label, count in counts.items() if count)
        + f"Pending: {pending_count}. "
        + _describe_best(result, best_entries, variables.objective_names[0])
    )
    if added_ids:
        id_range = " to ".join(map(str, dict.fromkeys((added_ids[-1], added_ids[0]))))
        click.echo(f"Ids of the added experiments: {id_range}.")
    measurements = changes.corrections | changes.results
    measurements |= dict(zip(reversed(added_ids), changes.additions, strict=True))
    if failed_ids := [i for i, each in measurements.items() if has_failed(each.evaluation)]:
        click.echo(
            f"Counted as failed, which the search cannot use: id {format_ranges(failed_ids)}."
        )
    if result.stop:
        click.echo(result.message)


def _apply_changes(session: Session, changes: Changes) -> None:
    for point_id, each in changes.corrections.items():
        session.correct(point_id, each.evaluation, None if each.previous_x is None else each.x)
    for each in changes.additions:
        session.inject(each.x, each.evaluation)
    if results := changes.results.values():
        has_actual_points = any(each.previous_x is not None for each in results)
        actual = [None if each.previous_x is None else each.x for each in results]
        session.tell(
            list(changes.results),
            [each.evaluation for each in results],
            actual=actual if has_actual_points else None,
        )


def _list_differences(measurement: Measurement, variables: Variables) -> list[str]:
    triples = []
    if measurement.previous_x is not None:
        points = map(variables.to_cells, (measurement.previous_x, measurement.x))
        triples += list(zip(variables.names, *points, strict=True))
    if old := measurement.previous_evaluation:
        new = measurement.evaluation
        triples.append((", ".join(variables.objective_names), old.value, new.value))
        if isinstance(old.info, dict) and isinstance(new.info, dict):
            triples += [(name, old.info.get(name), value) for name, value in new.info.items()]
    return [
        f"{name} {format_nested(old)} -> {format_nested(new)}"
        for name, old, new in triples
        if repr(old) != repr(new) and old != new  # NaN differs from itself
    ]


def _describe_best(result: Result, best_entries: list[Entry], name: str) -> str:
    if result.objectives:
        count, hypervolume = 0 if result.violation else len(result.fun), result.hypervolume
        return f"Points on the front: {count}. Hypervolume: {format_number(hypervolume)}."
    if not best_entries or math.isnan(result.fun):
        return "No evaluation has a finite value yet."
    suffix = ", at an infeasible point" if result.violation else ""
    if result.standard_error is None:
        return f"The best {name} is {format_number(result.fun)}{suffix}."
    best = best_entries[0]
    origin = "added" if best.id is None else f"id {best.id}"
    return (
        f"The best observed {name} is {format_number(best.evaluation.value)} ({origin}). The "
        f"estimate at the recommended point is {format_number(result.fun)} (standard error "
        f"{result.standard_error:.2g}){suffix}."
    )
