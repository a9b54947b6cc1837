"""Samples that are correlated along a planning horizon."""

from collections.abc import Callable
from typing import Any

import numpy as np

from esker import Array, Namespace, Points, State, fields, hookimpl, part, stateful
from esker_plugins.evolution.samplers.gaussian import Gaussian


@stateful("sampler.coloured", "horizon amplitudes")
@part
class ColouredNoise:
    """Coloured noise, whose power is 1 / frequency^β along the first axis of x, the horizon.

    Pinneri et al., Sample-efficient cross-entropy method for real-time planning (2020).
    """

    base: Any = fields.base(Gaussian(), "The sampler that draws the white noise.")
    exponent: float = fields.number(2.0, "β: 0 is white noise, and larger is smoother.", at_least=0)

    provides = ("correlated_steps",)
    supports_batch = True

    @hookimpl
    def start(self, state: State) -> None:
        self.horizon = state.domain.shape[0]
        frequencies = np.maximum(abs(np.fft.fftfreq(self.horizon, 1 / self.horizon)), 1)
        amplitudes = frequencies ** (-self.exponent / 2)
        amplitudes /= np.sqrt(np.mean(amplitudes**2))  # for unit variance
        self.amplitudes = state.xp.asarray(amplitudes[: self.horizon // 2 + 1, None])

    @hookimpl
    def sample(self, popsize: int, sample_base: Callable[[int], Points], xp: Namespace) -> Array:
        z, fft, reshape = sample_base(popsize), xp.library.fft, xp.reshape
        spectrum = fft.rfft(reshape(z, (*z.shape[:-1], self.horizon, -1)), axis=-2)
        return reshape(fft.irfft(spectrum * self.amplitudes, n=self.horizon, axis=-2), z.shape)
