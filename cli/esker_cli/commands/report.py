"""`esker report`."""

from pathlib import Path

import click

from esker_cli.options.output import (
    derive_output_path,
    output_option,
    report_file_write,
    validate_output_path,
)
from esker_runtime.api.reports import render_report


@click.command("report")
@click.argument("store", type=click.Path())
@output_option
def report_command(store: str, output: str | None) -> None:
    """Write one HTML page about a stored run. By default beside the store."""
    validate_output_path(output := output or derive_output_path(store, ".html"), ".html", ".htm")
    page = render_report(store)
    with report_file_write(output):
        Path(output).write_text(page, encoding="utf-8", errors="replace")
