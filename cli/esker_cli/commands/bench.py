"""`esker bench`."""

import math
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from esker import InputError, Optimizer
from esker.composition.slots import PRESET
from esker_cli.cluster import connect_to_scheduler
from esker_cli.formats.output import print_json, redirect_stdout_to_stderr
from esker_cli.interrupts import handle_interrupts
from esker_cli.options.benchmark import build_problems, build_variants, validate_assignments
from esker_cli.options.output import json_option
from esker_cli.options.strategy import make_name_completer, plugin_option
from esker_runtime.benchmarking import solvers
from esker_runtime.benchmarking.figures import plot_benchmark
from esker_runtime.benchmarking.problems import Problem
from esker_runtime.benchmarking.running import BenchmarkRun, run_benchmark
from esker_runtime.benchmarking.scores import summarize_scores
from esker_runtime.benchmarking.targets import tabulate_runs
from esker_runtime.benchmarking.tracing import LogDirectories
from esker_runtime.errors import import_optional_dependency
from esker_runtime.plotting.canvas import save_figure, validate_figure_path

BAR_WIDTH = 30


@click.command("bench")
@click.argument("strategies", nargs=-1, required=True, shell_complete=make_name_completer(PRESET))
@click.option(
    "--function",
    "functions",
    metavar="NAME",
    multiple=True,
    help="A test function (by default all), file.py:function, or a suite: bbob, bbob:1-5,8, "
    "bbob-noisy, bbob-mixint, bbob-constrained, bbob-biobj or bbob-largescale.",
)
@click.option(
    "--dim",
    "dims",
    type=click.IntRange(1),
    multiple=True,
    help="The number of variables, n. By default 5.",
)
@click.option("--seeds", type=click.IntRange(1), default=5, help="Runs on each function.")
@click.option("--seed", type=click.IntRange(1), default=1, help="The first of the seeds.")
@click.option("--budget", type=click.IntRange(1), help="Evaluations per run. By default 1000 n.")
@click.option(
    "--x0",
    metavar="X,X,...",
    help="The initial point. With bounds or a suite, random by default.",
)
@click.option("--sigma0", metavar="S[,S,...]", help="The initial step size.")
@click.option("--bounds", metavar="LO:HI[,...]", help="The bounds. By default none.")
@click.option("--optimum", type=float, help="The minimum value of your function, if known.")
@click.option("--objectives", type=click.IntRange(1), default=1, help="How many your function has.")
@click.option(
    "--set",
    "assignments",
    metavar="NAME=V,V,...",
    multiple=True,
    help="Add a variant for each value of popsize, a slot or slot.field. Repeat it for a grid.",
)
@click.option("--store", type=click.Path(), help="Keep finished runs here, and resume from them.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on a Dask cluster.")
@click.option("--workers", type=click.IntRange(1), help="Processes. By default one for each core.")
@click.option("--plot", metavar="FILE.png", help="Draw the run times and the speed-ups.")
@click.option("--ioh-log", metavar="DIRECTORY", help="Log the runs for IOHanalyzer.")
@click.option("--coco-log", metavar="DIRECTORY", help="Log the runs on suites for cocopp.")
@plugin_option
@json_option
def bench_command(strategies: tuple[str, ...], as_json: bool, **options: Any) -> int:
    """Compare STRATEGIES by evaluation count. The first is the baseline.

    Each is a preset, a .toml file, or pycma, pycma-ipop, pycma-bipop or pycma-lq.

    \b
      esker bench pycma-ipop auto mine.toml --function bbob --dim 5 --dim 10 --plot runs.png
      esker bench cem --set selector.fraction=0.1,0.3 --set popsize=30,100
    """
    with handle_interrupts(), redirect_stdout_to_stderr() if as_json else nullcontext():
        problems = build_problems(options)
        named_solvers = _build_solvers(strategies, options, problems[:: options["seeds"]])
        if options["plot"]:
            validate_figure_path(options["plot"])
        logs = _prepare_logs(options["ioh_log"], options["coco_log"], problems)
        with connect_to_scheduler(options["scheduler"]) as executor:
            worker_count = options["workers"] or (None if executor else os.process_cpu_count())
            runs = run_benchmark(
                named_solvers, problems, worker_count, logs, executor, options["store"]
            )
    groups, crashes = tabulate_runs(runs), [_describe_crash(run) for run in runs if run.trace.error]
    scores = summarize_scores(groups) | {"crashes": crashes}
    (print_json if as_json else _print_scores)(scores)
    for crash in crashes:
        message = "{solver} crashed on {name}, n = {n}, seed {seed}: {error}"
        click.echo(message.format(**crash), err=True)
    if options["plot"]:
        save_figure(plot_benchmark(groups), options["plot"])
    return 1 if len(crashes) == len(runs) else 0


def _build_solvers(
    names: tuple[str, ...], options: dict[str, Any], problems: list[Problem]
) -> dict[str, solvers.Solver]:
    """Each solver is validated on each of `problems`, before the runs start."""
    validate_assignments(options["assignments"], problems)
    if options["assignments"] and set(names).issubset(solvers.PYCMA_VARIANTS):
        raise InputError(f"--set does not apply to {names[0]}. Remove it, or add a preset.")
    named_solvers = {}
    for name in names:
        if name in solvers.PYCMA_VARIANTS:
            named_solvers[name] = solvers.create_pycma_solver(name)
            for problem in problems:
                solvers.validate_pycma_problem(problem)
            continue
        for label, strategy in build_variants(name, options["assignments"]).items():
            named_solvers[label] = solvers.create_solver(strategy)
            for problem in problems:
                Optimizer(strategy=strategy, **solvers.get_options(problem))
    return named_solvers


def _prepare_logs(ioh: str | None, coco: str | None, problems: list[Problem]) -> LogDirectories:
    for problem in problems:
        if ioh and (problem.coco_suite or problem.objective_count > 1):
            raise InputError(f"--ioh-log cannot log {problem.name}. For suites, use --coco-log.")
        if coco and not problem.coco_suite:
            raise InputError(f"--coco-log logs suites only, not {problem.name}. Use --ioh-log.")
    if ioh:
        import_optional_dependency("ioh", "bench")
    return LogDirectories(ioh and _create_directory(ioh), coco and _create_directory(coco))


def _create_directory(name: str) -> str:
    try:
        Path(name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f'Cannot create the directory "{name}": {error.strerror}.') from None
    return str(Path(name).absolute())


def _describe_crash(run: BenchmarkRun) -> dict[str, Any]:
    name, n, seed = run.problem[:3]
    return {"solver": run.solver, "name": name, "n": n, "seed": seed, "error": run.trace.error}


def _print_scores(scores: dict[str, Any]) -> None:
    baseline, width = scores["baseline"], max(map(len, scores["overall"][0]["solvers"]))
    click.echo("Expected evaluations to the middle and the last target, the fraction of targets")
    click.echo(f"reached, and the speed-up over {baseline} with its 95% interval.")
    for entry in [*scores["functions"], *scores["overall"]]:
        click.echo(f"\n{entry.get('name', 'All functions')}, n = {entry['n']}")
        for solver, score in entry["solvers"].items():
            times = [f"{t:.0f}".replace("inf", "-") for t in score.get("expected_run_times", ())]
            cells = [*(times[3::3] or ["", ""]), f"{score['targets_met']:.0%}"]
            speedup = "" if solver == baseline else _format_speedup(score)
            row = [f"  {solver:<{width}}", *(f"{cell:>7}" for cell in cells), " ", speedup]
            click.echo(" ".join(row).rstrip())
    for entry in scores["overall"]:
        speedups = {solver: score["speedup"] for solver, score in entry["solvers"].items()}
        speedups = {solver: ratio for solver, ratio in speedups.items() if ratio > 0}  # not NaN
        if len(speedups) > 2:
            click.echo(f"\nSpeed-up, n = {entry['n']}")
            for solver, ratio in speedups.items():
                bar = "█" * round(BAR_WIDTH * ratio / max(speedups.values()))
                click.echo(f"  {solver:<{width}} {bar} {ratio:.2f}")


def _format_speedup(score: dict[str, Any]) -> str:
    ratio, (low, high) = score["speedup"], score["interval"]
    interval = "" if math.isnan(low) else f" ({low:.2f} to {high:.2f})"
    return "" if math.isnan(ratio) else f"{ratio:.2f}x{interval}"
