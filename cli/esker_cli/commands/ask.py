"""`esker ask`: issue points that are evaluated externally."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs
import click
import numpy as np

from esker import EskerError, InputError
from esker_cli.formats.output import print_table, redirect_stdout_to_stderr, write_csv
from esker_cli.formats.result_rows import get_result_columns
from esker_cli.logs import log_to_stderr
from esker_cli.options.output import json_option, validate_output_path
from esker_cli.options.problem import is_problem_file, load_job
from esker_cli.options.strategy import plugin_option
from esker_cli.options.variables import parse_named_values
from esker_runtime.api.optimizer import Optimizer
from esker_runtime.problem.initial import format_ranges
from esker_runtime.problem.options import Options
from esker_runtime.session.session import Session
from esker_runtime.storage.store.resume import open_shared_session
from esker_runtime.storage.store.table import TableLayout
from esker_runtime.storage.store.variables import Variables
lazy from esker_cli.formats.workbook import create_workbook, validate_column_count

MAX_ASK_COUNT = 100_000
MAX_ASK_ELEMENT_COUNT = 10_000_000  # points times variables


@click.command("ask")
@click.argument("source", metavar="PROBLEM.toml|STORE", type=click.Path())
@click.option("--store", type=click.Path(), help="The store, if the problem file sets none.")
@click.option(
    "--count",
    "-n",
    type=click.IntRange(1, MAX_ASK_COUNT),
    help="The number of points. By default, one batch.",
)
@click.option(
    "--fix", metavar="NAME=VALUE", multiple=True, help="Hold a variable for these points."
)
@click.option("--pending", is_flag=True, help="Print the pending points again.")
@click.option("--budget", type=float, metavar="INTEGER", help="Set the evaluation budget.")
@click.option("--seed", type=int, help="The random seed, to reproduce a run.")
@click.option("--initial", metavar="FILE", help="Earlier evaluations, to warm-start a new run.")
@click.option(
    "--objectives", metavar="NAME=min|max[:REF],...", help="Several objectives, or their count."
)
@click.option("--output", "-o", type=click.Path(), help="Write a new .xlsx or .csv file.")
@plugin_option
@json_option
def ask_command(
    source: str,
    count: int | None,
    fix: tuple[str, ...],
    pending: bool,
    output: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Print points to evaluate, as CSV with ids and an empty column for the values.

    \b
      esker ask problem.toml --store run.db -n 8 > points.csv
      esker ask run.db -n 8 -o points.xlsx
    """
    if fix and pending:
        raise InputError("--pending prints earlier points, so --fix does not apply. Remove one.")
    if output:
        _validate_new_file(output, as_json)
    with redirect_stdout_to_stderr():
        store, notes, arguments = _build_optimizer_arguments(source, options, count)
    with log_to_stderr(0), open_shared_session(store, notes, **arguments) as (session, db):
        optimizer = Optimizer.from_session(session)
        variables = Variables(problem := db.get("problem"))
        layout = TableLayout(db, variables, is_complete=False)
        has_seeds = bool(problem.get("pass_seed")) and "seed" not in variables.names
        result_columns = [] if as_json else list(get_result_columns(layout).values())
        columns = ["id", *layout.variable_columns.values(), *["seed"] * has_seeds, *result_columns]
        if output and _is_workbook(output):
            validate_column_count(len(columns))
        if options["initial"] and db.query_scalar(
            "SELECT 1 FROM evaluations UNION SELECT 1 FROM pending"
        ):
            click.echo(
                "Warning: --initial applies only to a new run. To add experiments to this one, "
                f"run: esker tell {store} {options['initial']} --add",
                err=True,
            )
        if count and count * len(variables.names) > MAX_ASK_ELEMENT_COUNT:
            raise InputError(
                f"--count times the number of variables must be at most {MAX_ASK_ELEMENT_COUNT:,}, "
                f"got {count} x {len(variables.names)}. Ask for fewer points at a time."
            )
        points = optimizer.pending if pending else {}
        if not (pending or optimizer.done):
            new_points = optimizer.ask(
                count, fixed=parse_named_values("--fix", fix, variables.space)
            )
            points = dict(zip(optimizer.asked, new_points, strict=True))
        if not (points or pending):
            pending_hint = f"The remaining budget is pending: see esker ask {store} --pending."
            click.echo(
                f"No more points. {optimizer.result.message if optimizer.done else pending_hint}",
                err=True,
            )
        if replicates := _describe_replicates(session, points):
            click.echo(f"Replicates, which measure the noise: {replicates}.", err=True)
        rows = [[point_id, *variables.to_cells(x)] for point_id, x in points.items()]
        if has_seeds:
            for row, seed in zip(rows, session.get_seeds(list(points)), strict=True):
                row.append(int(seed))
    rows = [row + [None] * len(result_columns) for row in rows]
    try:
        if not output:
            print_table(columns, rows, as_json)
            sys.stdout.flush()
        elif rows:
            _write_new_file(output, columns, rows)
            click.echo(f"Wrote {len(rows)} points to {output}")
    except OSError as error:
        raise EskerError(
            f"Cannot {'write' if output else 'print'} the points ({error}). To get them again, "
            "add --pending."
        ) from None


def _describe_replicates(session: Session, ids: Iterable[int]) -> str:
    """Name each of the pending `ids` whose settings an earlier id has too."""
    archive, pending = session.tracker.archive, session.pending.get_points_by_id()
    points = {}
    if archive:
        points = dict(zip(archive.evaluations.ids, archive.evaluations.points, strict=True))
    points = {i: x for i, x in sorted((points | pending).items()) if i >= 0}
    keys = session.run.context.space.compute_keys(np.array(list(points.values()))) if points else []
    first_ids: dict[str, int] = {}
    originals = {i: first_ids.setdefault(key, i) for i, key in zip(points, keys, strict=True)}
    groups: dict[int, list[int]] = {}
    for point_id in ids:
        if originals[point_id] != point_id:
            groups.setdefault(originals[point_id], []).append(point_id)
    return "; ".join(f"id {format_ranges(group)} of id {first}" for first, group in groups.items())


def _is_workbook(path: str) -> bool:
    return path.lower().endswith(".xlsx")


def _validate_new_file(path: str, as_json: bool) -> None:
    if as_json:
        raise InputError("--output writes .xlsx or .csv. Remove --json, or redirect stdout.")
    validate_output_path(path, ".xlsx", ".csv")
    if Path(path).exists():
        raise InputError(
            f'"{path}" exists, and may hold results. Give another --output, or delete it.'
        )


def _write_new_file(path: str, columns: list[str], rows: list[list[Any]]) -> None:
    if _is_workbook(path):
        Path(path).write_bytes(create_workbook(columns, rows))
        return
    # Excel reads UTF-8 only after a byte order mark.
    with Path(path).open("w", encoding="utf-8-sig", newline="") as file:
        write_csv(file, columns, rows)


def _build_optimizer_arguments(
    source: str, command_options: dict[str, Any], count: int | None
) -> tuple[str, Any, dict[str, Any]]:
    if not is_problem_file(source):
        if command_options.pop("store"):
            raise InputError(f'"{source}" is not a .toml file, so it is the store. Remove --store.')
        for name in ("initial", "objectives"):
            if command_options[name] is not None:
                raise InputError(
                    f'--{name} applies to a problem file, but "{source}" is a store. Remove it. '
                    "To add experiments to a store, use esker tell --add."
                )
        return source, None, {k: v for k, v in command_options.items() if v is not None}
    _, options, notes = load_job(source, command_options)
    if not (store := options.pop("store")):
        raise InputError("esker ask needs a store for the pending points. Add --store run.db.")
    if options["equalities"] or not all(hasattr(each, "A") for each in options["constraints"]):
        raise InputError(
            f"{source} has constraints that are Python functions, which esker tell cannot call. "
            "Name them in [constraints], and give their values as additional columns."
        )
    options["workers"] = count or options.get("workers")
    # A time limit has no meaning across separate commands, and observers are Python objects.
    names = attrs.fields_dict(Options).keys() - {"max_time", "observers"}
    return store, notes, {name: options[name] for name in names if options.get(name) is not None}
