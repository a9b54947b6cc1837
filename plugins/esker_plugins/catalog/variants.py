"""Published variants whose parts use only the API that a third party has."""

from copy import replace

from esker_plugins.evolution.covariances.fast_moving import FastMovingNes
from esker_plugins.evolution.covariances.pgpe import PgpeScaleUpdate
from esker_plugins.evolution.covariances.self_adaptation import CovarianceSelfAdaptation
from esker_plugins.evolution.means.adam import Adam
from esker_plugins.evolution.samplers.mirrored import Mirrored
from esker_plugins.evolution.selectors.elite import EliteFraction
from esker_plugins.evolution.selectors.shaping import CenteredRanks, RawFitness
from esker_plugins.evolution.step_sizes.fixed import FixedStepSize
from esker_plugins.presets import CSA_ES

PARTS = [
    ("centered-ranks", CenteredRanks),
    ("raw", RawFitness),
    ("adam", Adam),
    ("pgpe", PgpeScaleUpdate),
    ("cmsa", CovarianceSelfAdaptation),
    ("fast-moving", FastMovingNes),
]

OPENAI_ES = replace(
    CSA_ES,
    reference="Salimans et al., Evolution strategies as a scalable alternative to RL (2017)",
    sampler=Mirrored(pairwise=False),
    selector=CenteredRanks(),
    mean=Adam(),
    step_size=FixedStepSize(),
)

PGPE = replace(
    OPENAI_ES,
    reference="Sehnke et al., Parameter-exploring policy gradients (2010), with ranks and Adam",
    covariance=PgpeScaleUpdate(),
)

CMSA_ES = replace(
    CSA_ES,
    reference="Beyer and Sendhoff, Covariance matrix adaptation revisited (2008)",
    selector=EliteFraction(fraction=0.25),
    **dict.fromkeys(CovarianceSelfAdaptation.slot, CovarianceSelfAdaptation()),
)

CR_FM_NES = replace(
    CSA_ES,
    reference="Nomura and Ono, Fast moving NES for high-dimensional problems (2022)",
    sampler=Mirrored(pairwise=False),
    **dict.fromkeys(FastMovingNes.slot, FastMovingNes()),
)

PRESETS = {"openai-es": OPENAI_ES, "pgpe": PGPE, "cmsa-es": CMSA_ES, "cr-fm-nes": CR_FM_NES}
