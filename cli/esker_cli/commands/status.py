"""`esker status`. It can read a store while a run writes to it."""

import math

import click

from esker import InputError
from esker_cli.formats.output import print_json
from esker_cli.formats.summary import (
    ProblemView,
    describe_result,
    describe_timing,
    print_summary,
    summarize_result,
)
from esker_cli.options.output import json_option
from esker_runtime.api.stored_runs import build_stored_result
from esker_runtime.plotting.quantities import format_time
from esker_runtime.storage.store.reading import read_status
from esker_runtime.storage.store.variables import Variables

NEXT_STEPS = frozendict(
    running="Another process is writing to this store.",
    waiting="To continue, record the pending values with `esker tell`, or repeat `esker run`.",
    paused="To continue, get new points with `esker ask`, or repeat `esker run`.",
)


@click.command("status")
@click.argument("store", type=click.Path())
@click.option("--front", is_flag=True, help="List every point of the front.")
@click.option("--verbose", "-v", is_flag=True, help="Also list the active parts.")
@json_option
def status_command(store: str, front: bool, verbose: bool, as_json: bool) -> None:
    """Show the best point or the front so far, and the state of the run."""
    status = read_status(store)
    result, stored = build_stored_result(status, store), status.problem
    pending_count = len(status.pending)
    if front and not result.objectives:
        raise InputError(f'"{store}" has one objective, so it has no front. Remove --front.')
    problem = ProblemView(
        Variables(stored).space,
        stored["bounds"],
        status.output_limits,
        stored["equality_tolerance"],
        stored.get("objective_name"),
    )
    inactive_state = "ended" if result.stop else "waiting" if pending_count else "paused"
    state = "running" if status.is_live else inactive_state
    budget = status.budget if status.budget < math.inf else None
    if as_json:
        fields = {"state": state, "pending": pending_count, "budget": budget}
        fields |= summarize_result(result, problem)
        fields["timing"] = {
            name: format_time(value, "milliseconds") if value and name.endswith("_time") else value
            for name, value in status.timing._asdict().items()
        }
        print_json(fields)
        return
    lines = {
        "State": state,
        "Pending points": str(pending_count),
        "Budget": "unlimited" if budget is None else f"{budget:.0f}",
    }
    lines |= describe_result(result, problem, verbose, front) | describe_timing(status.timing)
    print_summary(lines, result.message, NEXT_STEPS.get(state, ""))
