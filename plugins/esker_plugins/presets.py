"""The algorithms, as choices of parts."""

from copy import replace

from esker import Composition, Phase
from esker_plugins.evolution.boundaries.folding import Clip
from esker_plugins.evolution.boundaries.transform import SmoothTransform
from esker_plugins.evolution.constraints.lagrangian import AugmentedLagrangian
from esker_plugins.evolution.covariances.diagonal_decoding import DiagonalDecoding
from esker_plugins.evolution.covariances.matrix_adaptation import LimitedMemory, MatrixAdaptation
from esker_plugins.evolution.covariances.natural import SnesScaleUpdate, XnesCovarianceUpdate
from esker_plugins.evolution.covariances.none import NoCovariance
from esker_plugins.evolution.covariances.rank_update import CmaCovarianceUpdate
from esker_plugins.evolution.covariances.refit import CemCovarianceUpdate
from esker_plugins.evolution.covariances.success import SuccessCholesky
from esker_plugins.evolution.discrete.categories import EliteFrequencies, NaturalCategories
from esker_plugins.evolution.discrete.integers import Margin
from esker_plugins.evolution.guards.annealing import Anneal
from esker_plugins.evolution.guards.deviation_cap import StandardDeviationCap
from esker_plugins.evolution.guards.float_range import FloatRange
from esker_plugins.evolution.guards.mean_clamp import MeanClamp
from esker_plugins.evolution.guards.planning import ReusePlans, ShrinkingPopulation
from esker_plugins.evolution.guards.plateau import WidenOnPlateau
from esker_plugins.evolution.means.recombination import BestPoint, Recombination
from esker_plugins.evolution.noise.learning_rates import LearningRateAdaptation
from esker_plugins.evolution.restarts.rules import BipopRestarts, IpopRestarts
from esker_plugins.evolution.samplers.coloured import ColouredNoise
from esker_plugins.evolution.samplers.gaussian import Gaussian
from esker_plugins.evolution.samplers.mirrored import Mirrored
from esker_plugins.evolution.samplers.orthogonal import Orthogonal
from esker_plugins.evolution.selectors.elite import EliteFraction
from esker_plugins.evolution.selectors.plus import Plus
from esker_plugins.evolution.selectors.ranked import LogWeights, NesUtilityWeights
from esker_plugins.evolution.selectors.softmax import Softmax
from esker_plugins.evolution.step_sizes.cumulative import CumulativeStepSize, SquaredPathStepSize
from esker_plugins.evolution.step_sizes.fixed import FixedStepSize
from esker_plugins.evolution.step_sizes.natural import NaturalStepSize
from esker_plugins.evolution.step_sizes.success import OneFifthRule, SmoothedSuccess
from esker_plugins.evolution.surrogates.linear_quadratic import LinearQuadratic
from esker_plugins.evolution.terminators.stagnation import Stagnation
from esker_plugins.evolution.terminators.steps import Condition, Divergence, NoEffect, TolX
from esker_plugins.evolution.terminators.values import EqualValues, TolFun
from esker_plugins.multiobjective.como import Como
from esker_plugins.multiobjective.mo_cma import MoCma
from esker_plugins.multiobjective.portfolio import ParetoPortfolio
from esker_plugins.proposers.bayesian.estimator import PosteriorEstimator
from esker_plugins.proposers.bayesian.parts import ExpectedImprovement, LatinHypercube
from esker_plugins.proposers.bayesian.search import BayesianSearch
from esker_plugins.proposers.coordinates import SeparableSearch
from esker_plugins.proposers.multistart_bfgs import MultistartBfgs
from esker_plugins.proposers.response_surface import ResponseSurface
from esker_plugins.proposers.trust_region.proposer import TrustRegion
from esker_plugins.regression.gaussian_process import GaussianProcess
from esker_plugins.scheduling.cache import EvaluationCache
from esker_plugins.scheduling.chooser import Chooser
from esker_plugins.scheduling.projection import LinearProjection
from esker_plugins.scheduling.recommendation import MeanRecommender

CSA_ES = Composition(
    reference="Hansen and Ostermeier, Completely derandomized self-adaptation (2001)",
    sampler=Gaussian(),
    selector=LogWeights(),
    mean=Recombination(),
    step_size=CumulativeStepSize(),
    covariance=NoCovariance(),
    boundary=SmoothTransform(),
    constraint_handler=AugmentedLagrangian(),
    categories=NaturalCategories(),
    guard=(WidenOnPlateau(), StandardDeviationCap(), MeanClamp(), FloatRange()),
    integers=Margin(),
    terminator=(
        Divergence(),
        TolFun(),
        TolX(),
        EqualValues(),
        NoEffect(along="coordinate"),
        NoEffect(along="axis"),
        Condition(),
        Stagnation(),
    ),
    recommender=MeanRecommender(),
    linear_constraints=LinearProjection(),
)

MINI_CMA = replace(
    CSA_ES,
    reference="Hansen, The CMA Evolution Strategy: A Tutorial (2016), without negative weights",
    covariance=CmaCovarianceUpdate(),
)

CMA = replace(
    MINI_CMA,
    reference="Hansen, The CMA Evolution Strategy: A Tutorial (2023)",
    selector=LogWeights(active=True),
)

ONE_PLUS_ONE = replace(
    CSA_ES,
    reference="Rechenberg, Evolutionsstrategie (1973)",
    selector=Plus(),
    mean=BestPoint(),
    step_size=OneFifthRule(),
)

CLASSIC_CEM = replace(
    CSA_ES,
    reference="Rubinstein and Kroese, The Cross-Entropy Method (2004)",
    selector=EliteFraction(),
    mean=Recombination(rate=0.7),
    step_size=FixedStepSize(),
    covariance=CemCovarianceUpdate(about="elites", smoothing=0.7, floor=1e-20),
    categories=EliteFrequencies(),
)

CEM = replace(
    CLASSIC_CEM,
    reference="The cross-entropy method with the covariance about the old mean, and CSA",
    mean=Recombination(),
    step_size=CumulativeStepSize(),
    covariance=CemCovarianceUpdate(),
)

DIAGONAL_CEM = replace(
    CEM,
    reference="cem with a variance for each variable",
    covariance=CemCovarianceUpdate(shape="diagonal"),
)

MU_LAMBDA_ES = replace(
    CSA_ES,
    reference="A (μ/μ, λ)-ES whose step size follows one generation's step, with no path",
    step_size=CumulativeStepSize(rate=1.0, damping=3.0),
)

SEP_CMA = replace(
    MINI_CMA,
    reference="Ros and Hansen, A simple modification in CMA-ES achieving linear time (2008)",
    step_size=CumulativeStepSize(rate_offset=3),
    covariance=CmaCovarianceUpdate(shape="diagonal"),
)

DD_CMA = replace(
    CMA,
    reference="Akimoto and Hansen, Diagonal acceleration for CMA-ES (2020)",
    step_size=CumulativeStepSize(warm_up=True),
    covariance=DiagonalDecoding(),
)

MA_ES = replace(
    CSA_ES,
    reference="Beyer and Sendhoff, Simplify your CMA-ES (2017)",
    covariance=MatrixAdaptation(),
)

LM_MA_ES = replace(
    CSA_ES,
    reference="Loshchilov, Glasmachers and Beyer, Limited-memory matrix adaptation (2017)",
    step_size=SquaredPathStepSize(),
    covariance=LimitedMemory(),
)

ONE_PLUS_ONE_CMA = replace(
    ONE_PLUS_ONE,
    reference="Arnold and Hansen, Active covariance matrix adaptation for the (1+1)-CMA-ES (2010)",
    step_size=SmoothedSuccess(),
    covariance=SuccessCholesky(),
)

XNES = replace(
    CSA_ES,
    reference="Glasmachers et al., Exponential natural evolution strategies (2010)",
    selector=NesUtilityWeights(),
    step_size=NaturalStepSize(rates_from="xnes"),
    covariance=XnesCovarianceUpdate(),
)

SNES = replace(
    XNES,
    reference="Schaul, Glasmachers and Schmidhuber, High dimensions and heavy tails for NES (2011)",
    step_size=FixedStepSize(),
    covariance=SnesScaleUpdate(),
)

ICEM = replace(
    CLASSIC_CEM,
    reference="Pinneri et al., Sample-efficient cross-entropy method for real-time planning (2020)",
    popsize=40,
    sampler=ColouredNoise(),
    selector=EliteFraction(count=10, survivors=3),
    mean=Recombination(rate=0.9),
    covariance=CemCovarianceUpdate(
        shape="diagonal", about="elites", smoothing=0.9, smoothed="deviation"
    ),
    boundary=Clip(),
    guard=(ShrinkingPopulation(), ReusePlans(), WidenOnPlateau(), FloatRange()),
)

MPPI = replace(
    CSA_ES,
    reference="Williams et al., Information theoretic MPC for model-based RL (2017)",
    popsize=64,
    selector=Softmax(),
    step_size=FixedStepSize(),
    boundary=Clip(),
    guard=(WidenOnPlateau(), FloatRange()),
)

IPOP_CMA = replace(
    CMA,
    reference="Auger and Hansen, A restart CMA-ES with increasing population size (2005)",
    restart=IpopRestarts(),
)

BIPOP_CMA = replace(
    CMA,
    reference="Hansen, Benchmarking a BI-population CMA-ES (2009)",
    restart=BipopRestarts(),
)

LRA_CMA = replace(
    CMA,
    reference="Nomura, Akimoto and Ono, CMA-ES with learning rate adaptation (2023)",
    noise=LearningRateAdaptation(),
)

LQ_CMA = replace(
    IPOP_CMA,
    reference="Hansen, A global surrogate assisted CMA-ES (2019)",
    surrogate=LinearQuadratic(),
)

MO_CMA = replace(
    ONE_PLUS_ONE_CMA,
    reference="Igel, Hansen and Roth, CMA for multi-objective optimization (2007)",
    covariance=SuccessCholesky(active=False),
    terminator=(Divergence(), TolX(), NoEffect(along="coordinate"), Condition()),
    cache=EvaluationCache(),
    multiobjective=MoCma(),
)

COMO_CMA = replace(
    CMA,
    reference="Touré et al., Uncrowded hypervolume improvement: COMO-CMA-ES (2019)",
    cache=EvaluationCache(),
    multiobjective=Como(),
)

BAYESIAN_PARTS = frozendict(
    design=LatinHypercube(),
    regression=GaussianProcess(),
    acquisition=ExpectedImprovement(),
    estimator=PosteriorEstimator(),
)
BAYESIAN = replace(
    CMA,
    reference="Jones, Schonlau and Welch, Efficient global optimization (1998)",
    phases=(Phase("global_search"),),
    global_search=BayesianSearch(),
    **BAYESIAN_PARTS,
    cache=EvaluationCache(),
    chooser=Chooser(),
)
AUTO = replace(
    LQ_CMA,
    reference="esker's default: model-based search, BFGS and lq-cma, chosen for the problem",
    sampler=Mirrored(Orthogonal(), odd=True),
    guard=(*CMA.slots["guard"], Anneal()),
    surrogate=LinearQuadratic(gives_up=True, most_terms=350),
    sweep=SeparableSearch(),
    opening=MultistartBfgs(),
    model=TrustRegion(),
    averaging=ResponseSurface(),
    global_search=BayesianSearch(min_gain=0.01),
    **BAYESIAN_PARTS,
    cache=EvaluationCache(),
    recommender=MeanRecommender(fit=True),
    chooser=Chooser(),
    multiobjective=ParetoPortfolio(),
)

PRESETS = {
    "cma": CMA,
    "csa-es": CSA_ES,
    "one-plus-one": ONE_PLUS_ONE,
    "diagonal-cem": DIAGONAL_CEM,
    "cem": CEM,
    "classic-cem": CLASSIC_CEM,
    "mu-lambda-es": MU_LAMBDA_ES,
    "mini-cma": MINI_CMA,
    "sep-cma": SEP_CMA,
    "dd-cma": DD_CMA,
    "ma-es": MA_ES,
    "lm-ma-es": LM_MA_ES,
    "one-plus-one-cma": ONE_PLUS_ONE_CMA,
    "xnes": XNES,
    "snes": SNES,
    "icem": ICEM,
    "mppi": MPPI,
    "lra-cma": LRA_CMA,
    "ipop-cma": IPOP_CMA,
    "bipop-cma": BIPOP_CMA,
    "lq-cma": LQ_CMA,
    "mo-cma": MO_CMA,
    "como-cma": COMO_CMA,
    "bayesian": BAYESIAN,
    "auto": AUTO,
}
