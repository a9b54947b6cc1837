"""`esker init`."""

import json
import sys
from importlib.resources import files
from pathlib import Path

import click

from esker import InputError
from esker_cli.options.problem import is_problem_file


@click.command("init")
@click.argument("file", default="problem.toml", type=click.Path(path_type=Path))
def init_command(file: Path) -> None:
    """Write a commented problem file, which runs as it is."""
    if not is_problem_file(file.name):
        raise InputError(f'The name of a problem file must end in .toml, got "{file}".')
    template = files("esker_cli.commands").joinpath("problem.toml").read_text(encoding="utf-8")
    try:
        with file.open("x", encoding="utf-8") as output:
            output.write(
                template.replace('"PYTHON"', json.dumps(sys.executable, ensure_ascii=False))
            )
    except OSError as error:
        raise InputError(f'Cannot write "{file}": {error.strerror}. Give another name.') from None
    click.echo(f"Wrote {file}. Edit it, and then: esker run {file}")
