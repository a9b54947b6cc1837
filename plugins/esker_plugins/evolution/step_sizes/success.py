"""Step-size adaptation from the fraction of offspring that are as good as their parent."""

import math

from esker import Array, Namespace, Signals, fields, hookimpl, part, stateful

SUCCESS_RULE_REQUIREMENTS = {"success": "it compares the offspring with a surviving parent"}


@stateful("step-size.one-fifth")
@part
class OneFifthRule:
    """The one-fifth success rule: increase sigma after a success, and decrease it after a failure.

    Rechenberg, Evolutionsstrategie (1973).
    """

    growth: float = fields.number(1.5**0.25, "The factor on sigma after a success.", above=1)

    needs = SUCCESS_RULE_REQUIREMENTS
    supports_batch = True

    @hookimpl
    def default_popsize(self) -> int:
        return 1

    @hookimpl
    def update_step_size(self, sigma: float, signals: Signals, xp: Namespace) -> Array:
        # More trials allow a larger change, because the success rate has a lower standard error.
        success, confidence = signals["success"], xp.sqrt(signals["trials"])
        return sigma * self.growth ** (confidence * (success - (1 - success) / 4))


@stateful("step-size.smoothed-success")
@part
class SmoothedSuccess:
    """Adapt sigma so that a moving average of the success rate approaches `target`.

    Igel, Suttorp and Hansen, A computational efficient covariance matrix update (2006). It
    publishes the average as "success_rate".
    """

    target: float = fields.number(2 / 11, "The target success rate.", above=0, below=1)
    rate: float = fields.number(1 / 12, "The learning rate of the average.", above=0, at_most=1)

    needs = SUCCESS_RULE_REQUIREMENTS
    provides = ("success_rate",)

    @hookimpl
    def default_popsize(self) -> int:
        return 1

    @hookimpl
    def start(self, signals: Signals) -> None:
        signals["success_rate"] = self.target

    @hookimpl
    def update_step_size(self, sigma: float, n: int, signals: Signals) -> float:
        if not (trial_count := signals["trials"]):
            return sigma
        decay = (1 - self.rate) ** trial_count
        signals["success_rate"] = decay * signals["success_rate"] + (1 - decay) * signals["success"]
        excess = (signals["success_rate"] - self.target) / (1 - self.target)
        return sigma * math.exp(excess / (1 + n / (2 * trial_count)))
