"""A mean update by stochastic gradient ascent."""

from esker import Namespace, Points, State, Vector, Weights, fields, hookimpl, part, stateful


@stateful("mean.adam", "initial_deviations first_moment second_moment")
@part
class Adam:
    """Move the mean along the search gradient Σ wᵢ (xᵢ - mean), with the Adam optimiser.

    Kingma and Ba, Adam: a method for stochastic optimization (2015). Each variable is measured in
    its initial standard deviation, so a learning rate α in the units of x is rate = α / sigma0.
    """

    rate: float = fields.number(0.25, "The learning rate α, as a fraction of sigma0.", above=0)
    beta1: float = fields.number(0.9, "The first moment's decay, β₁.", at_least=0, below=1)
    beta2: float = fields.number(0.999, "The second moment's decay, β₂.", at_least=0, below=1)
    epsilon: float = fields.number(1e-8, "Added to the second moment's root, ε.", above=0)

    provides = ("gradient_step",)
    supports_batch = True

    @hookimpl
    def start(self, deviations: Vector, n: int, xp: Namespace) -> None:
        self.initial_deviations = deviations
        self.first_moment = self.second_moment = xp.create_vector(n, 0.0)

    @hookimpl
    def update_mean(
        self,
        mean: Vector,
        scale: Vector | float,
        y: Points,
        weights: Weights,
        state: State,
        xp: Namespace,
    ) -> Vector:
        utilities = weights.signed if weights.use_signed_mean_update else weights.positive
        gradient = xp.weighted_sum(utilities, y) * scale / self.initial_deviations
        self.first_moment = self.beta1 * self.first_moment + (1 - self.beta1) * gradient
        self.second_moment = self.beta2 * self.second_moment + (1 - self.beta2) * gradient**2
        first = self.first_moment / (1 - self.beta1 ** (state.age + 1))  # bias corrections
        second = self.second_moment / (1 - self.beta2 ** (state.age + 1))
        step: Vector = self.rate * first / (xp.library.sqrt(second) + self.epsilon)
        return mean + self.initial_deviations * step
