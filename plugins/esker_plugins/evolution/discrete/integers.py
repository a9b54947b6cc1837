"""Keep integer variables changing when their standard deviations fall below the grid step."""

import numpy as np

from esker import IntegerGrid, Points, State, Stop, Vector, fields, hookimpl, part, stateful
from esker_plugins.evolution.boundaries.folding import reflect

SETTLING_DEVIATION = 0.3  # in grid steps; a variable with a smaller standard deviation is fixed
RELEASE_DEVIATION = 0.35  # the minimum standard deviation at the start, and after a successful move
MAX_CYCLE_COUNT = 12  # cycles of all moves without success, until an integer-only search stops
MAX_INTEGER = 10**15  # up to here, floats represent every integer and half-integer
MIN_DEVIATION = 1e-3  # in grid steps; keeps a fixed variable's standard deviation positive
MAX_DEVIATION_DIVISOR = 3  # of the range; larger steps are mostly reflected at the bounds
MIN_SHARE_FACTOR = 0.2  # `share` halves with each cycle without success, down to this factor
MOVE_FRACTION_WITH_CHOICES = 0.6  # if every integer is fixed; the other rows vary the choices
# Factors on the minimum standard deviation: repeated moves in one direction lengthen the steps.
REPEAT_FACTOR, REVERSAL_FACTOR, NO_MOVE_FACTOR = 1.6, 0.4, 0.95


@stateful(
    "integers.margin",
    "grid lower upper integers is_settled pending_moves cycle_count row_credit min_deviations "
    "last_direction",
)
@part
class Margin:
    """Keep a margin of samples with other integer values, however small sigma becomes.

    Hamano et al., CMA-ES with margin (2022), widen the Gaussian for this. Here a variable whose
    standard deviation is below the grid step is fixed at the best sample's value. Its neighbours
    are tried in turn, outside the Gaussian, which leaves sigma unbiased. A success releases it.
    It publishes the fixed columns as "settled".
    """

    share: float = fields.number(
        0.3,
        "The fraction of samples that try a move. It decays to a fifth while none succeeds.",
        above=0,
        at_most=1,
    )

    slot = "integers"

    @hookimpl
    def start(self, state: State) -> None:
        assert state.domain.grid is not None
        self.grid: IntegerGrid = state.domain.grid
        self.lower, self.upper = (side[self.grid.columns] for side in state.domain.compute_extent())
        self.integers = self.grid.to_integers(state.mean[self.grid.columns])
        self.is_settled = np.zeros(len(self.integers), dtype=bool)
        self.pending_moves: list[tuple[int, float]] = []
        self.cycle_count = 0  # of all moves, since the last success
        self.row_credit = 0.0  # the fractional part of the count of rows that try a move
        self.min_deviations = np.full(len(self.integers), RELEASE_DEVIATION)  # in grid steps
        self.last_direction = np.zeros(len(self.integers))  # the sign of the last change
        self._settle_variables(state, self.integers)

    @hookimpl
    def mutate(self, x: Points, state: State, rng: np.random.Generator) -> Points:
        x, columns = x.copy(), self.grid.columns
        # Rounding alone would map all out-of-bounds samples to the bounds, where they tie.
        x[:, columns] = reflect(x[:, columns], self.lower, self.upper)
        if not (self.is_settled & (self.grid.low < self.grid.high)).any():
            return x
        free_row_count = len(x) - max(state.proposed, not state.survivors)
        fraction = self.share * max(MIN_SHARE_FACTOR, 0.5 ** max(self.cycle_count - 1, 0))
        if self._is_fully_settled(state):  # the other rows would all be the same point
            fraction = MOVE_FRACTION_WITH_CHOICES if state.domain.choices else 1.0
        self.row_credit += fraction * len(x)
        count, self.row_credit = min(int(self.row_credit), free_row_count), self.row_credit % 1
        for row in x[len(x) - count :]:
            changed = self.integers.copy()
            # Every second cycle takes a longer move, or two moves at once.
            is_long_move = self.cycle_count % 2 == 0 and self.cycle_count > 0
            j, direction = self._pop_move(rng)
            changed[j] += direction * (rng.geometric(0.5) if is_long_move else 1)
            if is_long_move:
                changed[rng.integers(len(changed))] += rng.choice([-1, 0, 1])
            is_moved = changed != self.integers
            in_bounds = np.clip(changed, self.grid.low, self.grid.high)
            row[self.grid.columns[is_moved]] = self.grid.to_positions(in_bounds)[is_moved]
        return x

    @hookimpl
    def adjust(self, state: State) -> Stop | None:
        integers = self.grid.to_integers(state.x[0, self.grid.columns])
        if abs(integers).max() > MAX_INTEGER:
            message = "An integer variable diverged. If the objective has no minimum, set bounds."
            return Stop("divergence", message, success=False, final=True)
        direction = np.sign(integers - self.integers)
        if direction[self.is_settled].any():
            self.cycle_count = min(self.cycle_count, 1)
        move_factors = np.where(direction == self.last_direction, REPEAT_FACTOR, REVERSAL_FACTOR)
        self.min_deviations *= np.where(direction, move_factors, NO_MOVE_FACTOR)
        self.min_deviations = np.where(
            self.is_settled & (direction != 0), RELEASE_DEVIATION, self.min_deviations
        )
        self.last_direction = np.where(direction, direction, self.last_direction)
        self._settle_variables(state, integers)
        if (
            self._is_fully_settled(state)
            and self.cycle_count > MAX_CYCLE_COUNT
            and not state.domain.choices
        ):
            message = "Converged: no neighbouring integer values are better."
            return Stop("neighbours", f"{message} If it may be a local minimum, add restarts.")
        return None

    def _settle_variables(self, state: State, integers: Vector) -> None:
        """Clamp the standard deviations, and fix the variables with small ones at `integers`."""
        grid, columns = self.grid, self.grid.columns
        positions = grid.to_positions(integers)
        grid_steps = grid.to_positions(integers + 1) - positions
        deviations = state.deviations[columns]
        max_deviations = np.minimum((self.upper - self.lower) / MAX_DEVIATION_DIVISOR, MAX_INTEGER)
        floors: Vector = np.maximum(self.min_deviations, MIN_DEVIATION)
        self.min_deviations = np.minimum(floors, max_deviations / grid_steps)
        clamped: Vector = np.maximum(deviations, self.min_deviations * grid_steps)
        clamped = np.minimum(clamped, max_deviations)
        mean = state.mean.copy()
        in_bounds = reflect(mean[columns], self.lower, self.upper)
        is_settled = clamped < SETTLING_DEVIATION * grid_steps
        mean[columns] = np.where(self.is_settled | is_settled, positions, in_bounds)
        self.integers, self.is_settled = integers, is_settled
        state.signals["settled"] = columns[self.is_settled]
        if survivors := state.survivors:  # or the next update would undo the change of the mean
            x = survivors.x.copy()
            x[:, columns] = grid.to_positions(grid.to_integers(x[:, columns]))
            state.survivors = survivors._replace(x=x)
        factors = np.ones(state.n)
        factors[columns] = clamped / deviations
        state.mean = mean
        state.distribution.rescale_coordinates(factors)

    def _pop_move(self, rng: np.random.Generator) -> tuple[int, float]:
        if not self.pending_moves:
            increasable = np.flatnonzero(
                self.is_settled & (self.integers < self.grid.high)
            ).tolist()
            decreasable = np.flatnonzero(self.is_settled & (self.integers > self.grid.low)).tolist()
            moves = [(j, 1.0) for j in increasable] + [(j, -1.0) for j in decreasable]
            self.pending_moves = [moves[i] for i in rng.permutation(len(moves))]
            self.cycle_count += 1
        return self.pending_moves.pop()

    def _is_fully_settled(self, state: State) -> bool:
        """Return whether all n variables are integers, and fixed."""
        return len(self.integers) == state.n and bool(self.is_settled.all())
