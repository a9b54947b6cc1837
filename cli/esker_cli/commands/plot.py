"""`esker plot`."""

import click

from esker_cli.options.output import (
    derive_output_path,
    output_option,
    report_file_write,
)
from esker_runtime.api.stored_runs import plot
from esker_runtime.plotting.canvas import save_figure, validate_figure_path


@click.command("plot")
@click.argument("stores", metavar="STORE...", nargs=-1, required=True, type=click.Path())
@click.option(
    "--signal", multiple=True, help="Also plot a signal that a part publishes, such as path_length."
)
@output_option
def plot_command(stores: tuple[str, ...], signal: tuple[str, ...], output: str | None) -> None:
    """Plot the history or the front of stored runs as .png, .svg or .pdf.

    By default, the file is next to the first store.
    """
    validate_figure_path(output := output or derive_output_path(stores[0], ".png"))
    figure = plot(*stores, signals=signal)
    with report_file_write(output):
        save_figure(figure, output)
