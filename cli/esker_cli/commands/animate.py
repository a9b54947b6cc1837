"""`esker animate`."""

from typing import Any

import click
import numpy as np

from esker import InputError
from esker.composition.slots import PRESET
from esker_cli.loading import exit_with_traceback, load_function
from esker_cli.options.output import (
    output_option,
    report_file_write,
    validate_output_path,
)
from esker_cli.options.strategy import (
    add_slot_options,
    compose_from_options,
    make_name_completer,
    plugin_option,
    pop_slot_options,
)
from esker_cli.options.variables import resolve_numbered_variables
from esker_runtime.problem.options import Options
from esker_runtime.session.factory import create_session
lazy from esker_runtime.plotting.animation import record_snapshots, write_gif
lazy from esker_runtime.plotting.canvas import create_figure, render_svg


@click.command("animate")
@click.argument("objective")
@click.option(
    "--strategy",
    multiple=True,
    metavar="PRESET",
    shell_complete=make_name_completer(PRESET),
    help="Repeat it for several. By default cma.",
)
@click.option("--x0", metavar="X,Y", help="The initial point.")
@click.option("--sigma0", metavar="S[,S]", help="The initial step size.")
@click.option("--bounds", metavar="LO:HI[,LO:HI]", help="For both variables or for each.")
@click.option("--budget", default=300, show_default=True, help="Evaluations for each run.")
@click.option("--seed", type=int, help="The random seed, to reproduce the runs.")
@click.option("--maximize", is_flag=True, help="Search for the maximum.")
@click.option("--frames", default=50, type=click.IntRange(2, 1000), show_default=True)
@click.option(
    "--grid",
    default=100,
    type=click.IntRange(2, 1000),
    show_default=True,
    help="Contour resolution per axis. It costs grid² evaluations.",
)
@output_option
@plugin_option
@add_slot_options
def animate_command(
    objective: str,
    strategy: tuple[str, ...],
    frames: int,
    grid: int,
    output: str | None,
    **options: Any,
) -> None:
    """Draw a GIF of runs on a function of two variables: samples, parents and covariance.

    \b
      esker animate rosenbrock --strategy cma --strategy cem --x0=-1.5,2 -o runs.gif
    """
    validate_output_path(output := output or "esker.gif", ".gif")
    render_svg(create_figure(2, 2).add_subplot().figure)  # fail before any evaluation
    function = load_function(objective)
    resolve_numbered_variables(options, 2, is_test_function=":" not in objective)
    changes = pop_slot_options(options)
    sessions = {
        name: create_session(Options(strategy=compose_from_options(name, dict(changes)), **options))
        for name in strategy or ["cma"]
    }
    variables = next(iter(sessions.values())).problem.codec.variables
    try:
        snapshots = {
            name: record_snapshots(function, session) for name, session in sessions.items()
        }
        with report_file_write(output):
            write_gif(
                output,
                function,
                snapshots,
                np.array([variables.lower, variables.upper]),
                frames,
                grid,
                options["maximize"],
            )
    except InputError:
        raise
    except Exception as error:
        exit_with_traceback(error)
