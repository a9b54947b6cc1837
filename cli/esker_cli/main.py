"""The entry point: dispatch to a command, and convert an input error to exit status 2."""

import importlib
import io
import sys

import click

lazy from esker import EskerError, InputError
lazy from esker.errors import suggest_name

# A command's module is imported only when it runs, so that `esker --help` does not import numpy.
COMMANDS = {
    "run": "Minimise a function, or a program in a problem file.",
    "init": "Write a commented problem file.",
    "ask": "Print points to evaluate elsewhere.",
    "tell": "Record the values of those points.",
    "cancel": "Withdraw points that will have no value.",
    "status": "Show the state and best point of a stored run.",
    "predict": "Predict the outputs at any points, from a stored run.",
    "export": "Print a stored run's evaluations.",
    "plot": "Chart stored runs.",
    "report": "Write an HTML report on a stored run.",
    "animate": "Draw a GIF of runs in two variables.",
    "list": "List the presets, parts and test functions.",
    "show": "Show a preset or a part.",
    "check": "Test parts against their contracts.",
    "bench": "Compare strategies by evaluation count.",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            module = importlib.import_module(f"esker_cli.commands.{cmd_name}")
            command: click.Command = getattr(module, f"{cmd_name}_command")
            return command
        if ctx.resilient_parsing or cmd_name.startswith("-"):  # shell completion, or an option
            return None
        raise click.UsageError(
            f'There is no command "{cmd_name}". {suggest_name(cmd_name, COMMANDS)}'
        )

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(
    "esker",
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="esker")
def esker() -> None:
    """Black-box optimisation with evolution strategies."""


def main(args: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a legacy code page lacks characters such as σ
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = esker.main(args, prog_name="esker", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as request:
        request.show()
        status = 2
    except click.ClickException as error:
        status = _print_error(error.format_message(), error.exit_code)
    except click.Abort:
        status = 1
    except Exception as error:
        if not isinstance(error, EskerError | OSError):  # such as a full disk behind stdout
            raise
        status = _print_error(str(error), 2 if isinstance(error, InputError) else 1)
    sys.exit(status or 0)


def _print_error(message: str, status: int) -> int:
    click.echo(f"Error: {' '.join(message.split())}", err=True)
    return status
