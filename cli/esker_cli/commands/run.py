"""`esker run`."""

import sys
from contextlib import nullcontext
from typing import Any

import click

from esker import EskerError, InputError, Result, minimize
from esker.composition.slots import PRESET
from esker_cli.cluster import connect_to_scheduler
from esker_cli.formats.output import print_json, redirect_stdout_to_stderr, to_json_compatible
from esker_cli.formats.summary import (
    ProblemView,
    describe_result,
    describe_timing,
    print_summary,
    summarize_result,
)
from esker_cli.interrupts import handle_interrupts
from esker_cli.loading import exit_with_traceback
from esker_cli.logs import log_to_stderr
from esker_cli.options.output import json_option
from esker_cli.options.problem import DEFAULTS, Job, load_job
from esker_cli.options.strategy import add_slot_options, make_name_completer, plugin_option
from esker_runtime.storage.store.reading import read_status
lazy from esker_runtime.problem.objectives import read_named_objective
lazy from esker_runtime.storage.store.resume import Store


@click.command("run")
@click.argument("objective", type=click.Path())
@click.option(
    "--x0", metavar="X,X,...", help="The initial point. By default the center of the bounds."
)
@click.option(
    "--dim", type=click.IntRange(1), help="The number of variables, if no other option implies it."
)
@click.option(
    "--sigma0", metavar="S[,S,...]", help="The initial step size: one, or one per variable."
)
@click.option(
    "--bounds",
    metavar="LO:HI[,...]",
    help="One pair, or one per variable. An empty side is unbounded.",
)
@click.option(
    "--space",
    metavar="NAME=KIND",
    multiple=True,
    help="A named variable: a=0:1, a=0:1:step=0.1, a=log:1e-5:1, a=int:1:8 or a=relu,tanh. "
    "Or file.py:space.",
)
@click.option("--constraints", metavar="FILE.py:G", multiple=True, help="Feasible where g(x) <= 0.")
@click.option("--equalities", metavar="FILE.py:H", multiple=True, help="Feasible where h(x) = 0.")
@click.option(
    "--equality-tolerance",
    default=DEFAULTS["equality_tolerance"],
    help="The largest |h(x)| that counts as 0.",
)
@click.option("--initial", metavar="FILE", help="Earlier evaluations: a table or a store.")
@click.option(
    "--on-error",
    type=click.Choice(["raise", "skip"]),
    default=DEFAULTS["on_error"],
    help="Abort on an exception in the objective, or count it as a failure.",
)
@click.option("--covariance0", metavar="ROW;ROW;...", help="The initial covariance matrix.")
@click.option("--budget", type=float, metavar="INTEGER", help="The maximum number of evaluations.")
@click.option("--target", type=float, help="Stop at a value this good.")
@click.option("--max-time", type=float, help="Start no evaluation after this many seconds.")
@click.option("--seed", type=int, help="The random seed, to reproduce a run.")
@click.option("--maximize", is_flag=True, help="Search for the maximum.")
@click.option(
    "--objectives",
    metavar="NAME=min|max[:REF],...",
    help="Several objectives, each with an optional reference value. Or their count.",
)
@click.option(
    "--pass-seed", is_flag=True, help="Call f(x, seed), or substitute {seed} in a command."
)
@click.option(
    "--absolute-sigma", is_flag=True, help="The residuals are divided by known standard deviations."
)
@click.option("--vectorized", is_flag=True, help="The function takes many points at once.")
@click.option("--workers", type=int, help="Evaluate in this many processes.")
@click.option(
    "--asynchronous/--no-asynchronous",
    default=None,
    help="Refill each worker as soon as it is free. By default with several workers and no seed.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Evaluate on a Dask cluster.")
@click.option("--timeout", type=float, help="Kill an evaluation after this many seconds.")
@click.option("--store", type=click.Path(), help="Keep every evaluation here, and resume from it.")
@click.option(
    "--verify/--no-verify",
    default=DEFAULTS["verify"],
    help="On resuming, evaluate the best point again to detect a changed objective.",
)
@click.option(
    "--progress/--no-progress",
    default=None,
    help="Show a progress bar. By default only on a terminal.",
)
@click.option(
    "--verbose",
    "-v",
    count=True,
    help="List the active parts, and log restarts and failures. Twice: also log generations.",
)
@click.option(
    "--strategy",
    default=DEFAULTS["strategy"],
    metavar="PRESET",
    shell_complete=make_name_completer(PRESET),
    help="A preset name, or a .toml file.",
)
@plugin_option
@add_slot_options
@json_option
def run_command(objective: str, as_json: bool, verbose: int, **options: Any) -> int:
    """Minimise OBJECTIVE: problem.toml, file.py:function, module:function or a test function.

    \b
      esker run model.py:loss --x0 0,0,0 --sigma0 0.5 --bounds=-5:5 --budget 5000
      esker run rosenbrock --dim 10 --strategy cem --set selector.fraction=0.1
      esker run problem.toml --workers 8 --store run.db
    """
    with handle_interrupts(), redirect_stdout_to_stderr() if as_json else nullcontext():
        job = load_job(objective, options)
        if job.objective is None:
            raise InputError(
                f"{objective} has nothing to evaluate. Give a command or an objective."
            )
        arguments, store = dict(job.options), job.options["store"]
        if store is not None:
            arguments["store"] = Store(store, job.notes)
        if arguments["progress"] is None:
            arguments["progress"] = sys.stderr.isatty()
        with log_to_stderr(verbose), connect_to_scheduler(arguments.pop("scheduler")) as executor:
            result = _minimize(job.objective, arguments | {"executor": executor})
    _print_result(result, job, as_json, include_parts=verbose > 0)
    if result.stop == "interrupted":
        resume = f'Run the same command again to resume from "{store}".'
        advice = "To be able to resume, add --store run.db. This run can continue only from --x0."
        click.echo(f"Interrupted. {resume if store else advice}", err=True)
    return 0 if result.success else 1


def _print_result(result: Result, job: Job, as_json: bool, include_parts: bool) -> None:
    options = job.options
    problem = ProblemView(
        options["space"],
        options["bounds"],
        job.notes["outputs"],
        options["equality_tolerance"],
        read_named_objective(options["objectives"])[0],
    )
    if as_json:
        print_json(summarize_result(result, problem))
        return
    lines = describe_result(result, problem, include_parts)
    if options["store"]:
        lines |= describe_timing(read_status(options["store"]).timing)
    print_summary(lines, result.message)


def _minimize(function: Any, options: dict[str, Any]) -> Result:
    try:
        return minimize(function, **options)
    except EskerError:
        raise
    except KeyboardInterrupt as interrupt:
        if not hasattr(interrupt, "esker_result"):
            raise
        result: Result = interrupt.esker_result
        return result
    except (Exception, SystemExit) as error:
        partial_result = getattr(error, "esker_result", None)
        if partial_result and partial_result.nfev > partial_result.failures:
            best_x = to_json_compatible(partial_result.x)
            error.add_note(f"The best so far was {partial_result.fun} at x = {best_x}")
        exit_with_traceback(error)
