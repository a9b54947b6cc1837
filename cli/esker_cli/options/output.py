"""The options that select the output format and the output file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from esker import InputError

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on stdout."
)
output_option = click.option("--output", "-o", type=click.Path(), help="The file to write.")


def derive_output_path(store: str, suffix: str) -> str:
    return str(Path(store).parent / f"{Path(store).stem}{suffix}")


def validate_output_path(path: str, *suffixes: str) -> None:
    if Path(path).suffix.lower() not in suffixes or not Path(path).parent.is_dir():
        raise InputError(
            f'Cannot write "{path}". Give a {suffixes[0]} file in a directory that exists.'
        )


@contextmanager
def report_file_write(path: str) -> Iterator[None]:
    """Print that `path` was written, or convert an `OSError` to an `InputError`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f'Cannot write "{path}": {error.strerror}. Give another --output.'
        ) from None
    click.echo(f"Wrote {path}")
