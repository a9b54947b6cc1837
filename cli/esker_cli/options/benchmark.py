"""From the options of `esker bench` to its problems and strategies."""

import itertools
import re
from functools import partial
from typing import Any

import numpy as np

from esker import Composition, InputError, compose
from esker_cli.formats.literals import parse_literal
from esker_cli.loading import load_function
from esker_cli.options.parsing import parse_assignments
from esker_cli.options.strategy import load_strategy
from esker_cli.options.variables import resolve_numbered_variables, validate_dimension
from esker_plugins.functions import FUNCTIONS
from esker_runtime.benchmarking.coco import FUNCTION_COUNTS, create_coco_problems
from esker_runtime.benchmarking.problems import (
    Problem,
    apply_bounds,
    create_bbob_problems,
    probe_problem,
)
from esker_runtime.problem.definition import define_variables

MAX_VARIANT_COUNT = 1000


def build_problems(options: dict[str, Any]) -> list[Problem]:
    names = list(dict.fromkeys(options["functions"] or FUNCTIONS))
    functions = [name for name in names if _get_suite_name(name) not in FUNCTION_COUNTS]
    # --optimum describes the user's functions or, if there are none, the test functions.
    described = [name for name in functions if ":" in name] or functions
    if options["objectives"] > 1 and options["optimum"] is not None:
        raise InputError("--optimum applies to one objective. Remove it, or --objectives.")
    if not functions and (options["objectives"] > 1 or options["optimum"] is not None):
        option = "--objectives" if options["optimum"] is None else "--optimum"
        raise InputError(f"{option} does not apply to {names[0]}, which defines it. Remove it.")
    problems: list[Problem] = []
    seeds = range(options["seed"], options["seed"] + options["seeds"])
    for dim in options["dims"] or [None]:
        validate_dimension(dim)
        for name in names:
            if name in functions:
                optimum = options["optimum"] if name in described else None
                problems += _build_function_problems(name, dim, seeds, optimum, options)
            else:
                problems += _build_suite_problems(name, dim, seeds, options)
    # Selections such as bbob:1-3 and bbob:2 may overlap.
    return list({problem[:3]: problem for problem in problems}.values())


def validate_assignments(assignments: tuple[str, ...], problems: list[Problem]) -> None:
    """Raise if a `--set` would have no effect."""
    paths = [each.partition("=")[0].strip().replace("-", "_") for each in assignments]
    for path in paths:
        if paths.count(path) > 1:
            raise InputError(f"--set has {path} twice. List its values once: --set {path}=A,B.")
        if path.partition(".")[0] == "boundary" and all(p.bounds is None for p in problems):
            raise InputError(f"--set {path} has no effect without bounds. Add --bounds=LO:HI.")


def build_variants(name: str, assignments: tuple[str, ...]) -> dict[str, Composition]:
    """Return the named strategy, and a variant for each combination of the values of `--set`."""
    strategy, alternatives = load_strategy(name), list(map(_split_values, assignments))
    if (count := np.prod(list(map(len, alternatives)), dtype=float)) > MAX_VARIANT_COUNT:
        raise InputError(f"--set gives {count:.0f} variants, and the limit is {MAX_VARIANT_COUNT}.")
    variants = {name: strategy}
    for combination in itertools.product(*alternatives) if assignments else ():
        variant = strategy
        for assignment in combination:
            variant = compose(variant, **_parse_change(assignment))
        variants[" ".join([name, *combination])] = variant
    return variants


def _split_values(assignment: str) -> list[str]:
    path, _, text = assignment.partition("=")
    values = re.split(r",(?![^(]*\))", text.strip().removeprefix("[").removesuffix("]"))
    if not all(value.strip() for value in values):
        raise InputError(
            "--set must be popsize, slot or slot.field, then = and a list of values, as in "
            f'selector.fraction=0.1,0.2 or surrogate=none, got "{assignment}".'
        )
    return [f"{path.strip()}={value.strip()}" for value in values]


def _parse_change(assignment: str) -> dict[str, Any]:
    path, _, text = assignment.partition("=")
    if "." in path:
        return parse_assignments((assignment,))
    is_part_name = (path, text) == ("covariance", "none")
    return {path.replace("-", "_"): text if is_part_name else parse_literal(text)}


def _get_suite_name(name: str) -> str:
    return name.lower().partition(":")[0]


def _has_dimension(options: dict[str, Any]) -> bool:
    """Return whether --x0 or --bounds has an entry for each variable."""
    return "," in (options["x0"] or "") + (options["bounds"] or "")


def _build_suite_problems(
    name: str, dim: int | None, seeds: range, options: dict[str, Any]
) -> list[Problem]:
    suite_name, parsed = _get_suite_name(name), dict(options)
    default_dim = None if _has_dimension(options) else 20 if suite_name == "bbob-largescale" else 5
    resolve_numbered_variables(parsed, dim or default_dim, is_test_function=False)
    n = len(parsed["x0"] or parsed["bounds"])
    uses_ioh = suite_name == "bbob" and not options["coco_log"]
    create = create_bbob_problems if uses_ioh else partial(create_coco_problems, suite_name)
    problems = create(
        _parse_functions(name, suite_name, n), n, seeds, options["budget"] or 1000 * n
    )
    if parsed["bounds"]:
        if problems[0].bounds is not None:
            raise InputError(f"--bounds does not apply to {name}, which defines them. Remove it.")
        problems = [apply_bounds(problem, parsed["bounds"]) for problem in problems]
    given: dict[str, Any] = {k: np.array(parsed[k]) for k in ("x0", "sigma0") if options[k]}
    problems = [problem._replace(**given) for problem in problems]
    define_variables(problems[0].x0, problems[0].sigma0, problems[0].bounds, None)  # validates
    return problems


def _build_function_problems(
    name: str, dim: int | None, seeds: range, optimum: float | None, options: dict[str, Any]
) -> list[Problem]:
    function, parsed, is_test_function = load_function(name), dict(options), ":" not in name
    default_dim = None if _has_dimension(options) or not is_test_function else 5
    resolve_numbered_variables(parsed, dim or default_dim, is_test_function)
    bounds, problems = parsed["bounds"], []
    if optimum is None and is_test_function and not bounds:
        optimum = 0.0
    for seed in seeds:
        x0 = parsed["x0"]
        if x0 is None:  # the center of the bounds is too often the optimum
            variables = define_variables(None, None, bounds, None)
            x0 = np.random.default_rng(seed).uniform(variables.lower, variables.upper)
        variables = define_variables(x0, parsed["sigma0"], bounds, None)
        n = len(variables.x0)
        task = variables.x0, variables.sigma0, bounds, options["budget"] or 1000 * n, optimum
        create_objective = partial(_get_function, function)
        problems.append(Problem(name, n, seed, create_objective, *task, options["objectives"]))
    evaluation = probe_problem(problems[0])
    has_constraints = bool(evaluation.constraints or evaluation.equalities)
    return [problem._replace(has_constraints=has_constraints) for problem in problems]


def _get_function(function: Any) -> Any:
    return function


def _parse_functions(name: str, suite_name: str, n: int) -> list[int]:
    count = FUNCTION_COUNTS[suite_name]
    items = (name.partition(":")[2] or f"1-{count}").split(",")
    matches = [re.fullmatch(r"(\d+)(?:-(\d+))?", item) for item in items]
    ranges = [(int(match[1]), int(match[2] or match[1])) if match else (0, 0) for match in matches]
    if n < 2 or not all(1 <= first <= last <= count for first, last in ranges):
        raise InputError(
            f'"{name}" at n = {n} is not in {suite_name}, which has the functions 1 to {count} '
            f"from n = 2 on. Write them as in {suite_name}:1-5,8."
        )
    return sorted({*range(first, last + 1) for first, last in ranges})
