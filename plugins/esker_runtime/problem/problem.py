"""The user's problem: its variables, constraint functions and objectives."""

from collections.abc import Sequence
from typing import Any

import attrs

from esker.core.distribution import InitialDistribution
from esker.core.domain import ConstraintLayout, Domain
from esker.core.types import Points, Vector
from esker.errors import InputError
from esker.search.evaluations import Evaluations
from esker.search.ordering import Ordering
from esker_plugins.toolkit import SearchSpace
from esker_runtime.problem.codec import ArrayCodec
from esker_runtime.problem.constraints import Constraints
from esker_runtime.problem.evaluation import Evaluation, read_evaluation, read_values
from esker_runtime.problem.linear import INFEASIBLE_MESSAGE, reduce_linear_constraints
from esker_runtime.problem.objectives import Objectives
from esker_runtime.problem.residuals import ResidualSamples
from esker_runtime.problem.space import Space
from esker_runtime.problem.space_codec import SpaceCodec
from esker_runtime.problem.table import OppositeInequalities, create_table
lazy from esker_plugins.multiobjective.ordering import ParetoOrdering

NO_ANCHOR_MESSAGE = (
    "No point was found that satisfies the constraints with keep_feasible. Check their limits, or "
    "pass a feasible x0."
)


@attrs.frozen(eq=False)
class Problem:
    codec: ArrayCodec | SpaceCodec
    constraints: Constraints  # false if there is no constraint function
    sign: int  # the factor from the user's values to those of the search; 1 for several objectives
    constraint_names: Sequence[str] = ()  # for messages, where the constraints have names
    objectives: Objectives | None = None
    residual_samples: ResidualSamples = attrs.Factory(ResidualSamples)
    opposite_inequalities: OppositeInequalities = attrs.Factory(OppositeInequalities)
    has_absolute_sigma: bool = False  # the residuals are divided by known standard deviations

    @property
    def space(self) -> Space | None:
        return self.codec.space if isinstance(self.codec, SpaceCodec) else None

    def create_domain(self) -> Domain:
        objective_count = len(self.objectives.names) if self.objectives else 1
        blocks = self.constraints.get_linear_blocks()
        linear = reduce_linear_constraints(blocks, self.codec) if blocks else None
        domain = self.codec.create_domain()
        domain = domain._replace(objective_count=objective_count, linear_constraints=linear)
        return domain._replace(
            has_known_function=any(s.keeps_feasible for s in self.constraints.specs)
        )

    def create_space(self, initial: InitialDistribution) -> SearchSpace:
        """Move the initial point to the nearest one that satisfies the known constraints."""
        space = self.attach_known_function(SearchSpace(self.create_domain(), initial))
        if not space.is_constrained:
            return space
        if space.project_point(initial.point) is None:
            is_linear = space.region is None or space.region.project_point(initial.point) is None
            raise InputError(INFEASIBLE_MESSAGE if is_linear else NO_ANCHOR_MESSAGE)
        point = space.find_feasible_point(initial.point)
        return self.attach_known_function(SearchSpace(space.domain, initial.move_to(point)))

    def attach_known_function(self, space: SearchSpace) -> SearchSpace:
        if space.domain.has_known_function:
            compute, decode = self.constraints.compute_known_violation, self.codec.decode
            space.set_known_function(lambda point: compute(decode(point[None])[0]))
        return space

    def create_ordering(self, layout: ConstraintLayout) -> Ordering:
        if self.objectives is None:
            return Ordering(layout)
        return ParetoOrdering(layout, self.objectives.signs * self.objectives.reference)

    def read_results(self, values: Any, count: int) -> Vector | list[Evaluation]:
        """Validate the results for `count` points. Plain numbers are returned as an array."""
        return read_values(values, count, self.objectives)

    def create_table(
        self,
        ids: Sequence[int],
        points: Points,
        results: list[Evaluation],
        layout: ConstraintLayout,
    ) -> Evaluations:
        """Return the search's view of the `results` from `read_results`."""
        if self.objectives:  # a failure may have been recorded as a single NaN
            results = [
                each if type(each.value) is list else read_evaluation(each, self.objectives)
                for each in results
            ]
        signs = self.objectives.signs if self.objectives else self.sign
        table = create_table(ids, points, results, layout, signs)
        if (residuals := self.residual_samples.create_outputs(results, table.values)) is not None:
            if self.sign < 0:
                raise InputError(
                    "residuals define a sum of squares to minimise, but maximize=True. Omit it."
                )
            table.outputs = residuals
            self.residual_samples.add_rows(table, self.codec.variables)
        if table.constraints is not None:
            self.opposite_inequalities.relax_pairs(table.constraints, layout)
        return table

    def replace_observations(self, evaluations: Evaluations) -> None:
        """Rebuild the residual samples from all evaluations, after a correction."""
        if evaluations.outputs is not None and not self.objectives:
            self.residual_samples.rows = {}
            self.residual_samples.add_rows(evaluations, self.codec.variables)

    def clear_observations(self) -> None:
        """Forget what was derived from the evaluations, when a new run begins."""
        self.residual_samples.residual_count, self.residual_samples.rows = 0, {}
        self.opposite_inequalities.column_sums = None
