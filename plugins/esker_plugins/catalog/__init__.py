"""The names of the built-in slots, parts and presets. The `esker` entry point loads this module."""

from esker import LoopProposer, register
from esker_plugins.catalog import variants
from esker_plugins.catalog.keywords import KEYWORDS
from esker_plugins.catalog.slots import SLOTS
from esker_plugins.evolution.boundaries import folding, penalty, transform
from esker_plugins.evolution.constraints import lagrangian, simple
from esker_plugins.evolution.covariances import (
    diagonal_decoding,
    matrix_adaptation,
    natural,
    none,
    rank_update,
    refit,
)
from esker_plugins.evolution.covariances.success import SuccessCholesky
from esker_plugins.evolution.discrete import categories, integers
from esker_plugins.evolution.guards import (
    annealing,
    deviation_cap,
    float_range,
    mean_clamp,
    planning,
    plateau,
)
from esker_plugins.evolution.means import recombination
from esker_plugins.evolution.noise import learning_rates, repeats
from esker_plugins.evolution.noise.population import GrowingPopulation
from esker_plugins.evolution.restarts import rules
from esker_plugins.evolution.samplers import coloured, gaussian, mirrored, orthogonal, sobol
from esker_plugins.evolution.selectors import elite, plus, ranked, softmax
from esker_plugins.evolution.step_sizes import cumulative, fixed, population, success, two_point
from esker_plugins.evolution.step_sizes.natural import NaturalStepSize
from esker_plugins.evolution.surrogates.linear_quadratic import LinearQuadratic
from esker_plugins.evolution.terminators import stagnation, steps, values
from esker_plugins.multiobjective import como, mo_cma, portfolio
from esker_plugins.presets import PRESETS
from esker_plugins.proposers import coordinates, lbfgsb, multistart_bfgs
from esker_plugins.proposers.bayesian.estimator import PosteriorEstimator
from esker_plugins.proposers.bayesian.parts import ExpectedImprovement, LatinHypercube
from esker_plugins.proposers.bayesian.search import BayesianSearch
from esker_plugins.proposers.response_surface import ResponseSurface
from esker_plugins.proposers.trust_region.proposer import TrustRegion
from esker_plugins.regression.gaussian_process import GaussianProcess
from esker_plugins.scheduling import auto, cache, chooser, conditions, projection, recommendation

PARTS = [
    # Samplers
    ("gaussian", gaussian.Gaussian),
    ("mirrored", mirrored.Mirrored),
    ("orthogonal", orthogonal.Orthogonal),
    ("sobol", sobol.Sobol),
    ("coloured", coloured.ColouredNoise),
    # Selectors
    ("log", ranked.LogWeights),
    ("active", ranked.LogWeights(active=True)),
    ("elite", elite.EliteFraction),
    ("equal", elite.EliteFraction(fraction=0.5)),
    ("quantile", elite.EliteFraction(ties=True)),
    ("plus", plus.Plus),
    ("nes", ranked.NesUtilityWeights),
    ("softmax", softmax.Softmax),
    # Means
    ("recombination", recombination.Recombination),
    ("smoothing", recombination.Recombination(rate=0.7)),
    ("best", recombination.BestPoint),
    # Step sizes
    ("csa", cumulative.CumulativeStepSize),
    ("path-free", cumulative.CumulativeStepSize(rate=1.0, damping=3.0)),
    ("squared-csa", cumulative.SquaredPathStepSize),
    ("tpa", two_point.TwoPointStepSize),
    ("msr", population.MedianSuccess),
    ("psr", population.PopulationSuccess),
    ("xnes", NaturalStepSize),
    ("smoothed-success", success.SmoothedSuccess),
    ("one-fifth", success.OneFifthRule),
    ("fixed", fixed.FixedStepSize),
    # Covariances
    ("none", none.NoCovariance),
    ("full", rank_update.CmaCovarianceUpdate),
    ("diagonal", rank_update.CmaCovarianceUpdate(shape="diagonal")),
    ("diagonal-decoding", diagonal_decoding.DiagonalDecoding),
    ("matrix", matrix_adaptation.MatrixAdaptation),
    ("limited-memory", matrix_adaptation.LimitedMemory),
    ("cholesky", SuccessCholesky),
    ("xnes", natural.XnesCovarianceUpdate),
    ("snes", natural.SnesScaleUpdate),
    ("refit", refit.CemCovarianceUpdate),
    ("diagonal-refit", refit.CemCovarianceUpdate(shape="diagonal")),
    # Boundary handlers
    ("transform", transform.SmoothTransform),
    ("clip", folding.Clip),
    ("reflect", folding.Reflect),
    ("wrap", folding.Wrap),
    ("resample", folding.Resample),
    ("penalty", penalty.AdaptivePenalty),
    # Constraint handlers
    ("lagrangian", lagrangian.AugmentedLagrangian),
    ("feasibility", simple.FeasibilityFirst),
    ("penalty", simple.Penalty),
    # Surrogates and noise handlers
    ("lq", LinearQuadratic),
    ("population", GrowingPopulation),
    ("average", repeats.Averaging),
    ("common-random-numbers", repeats.CommonRandomNumbers),
    ("uncertainty", repeats.UncertaintyHandling),
    ("lra", learning_rates.LearningRateAdaptation),
    # Categories and integers
    ("natural", categories.NaturalCategories),
    ("frequencies", categories.EliteFrequencies),
    ("margin", integers.Margin),
    # Guards
    ("widen", plateau.WidenOnPlateau),
    ("anneal", annealing.Anneal),
    ("box-cap", deviation_cap.StandardDeviationCap),
    ("tether", mean_clamp.MeanClamp),
    ("float-range", float_range.FloatRange),
    ("shrink-population", planning.ShrinkingPopulation),
    ("reuse-plans", planning.ReusePlans),
    # Terminators
    ("tolfun", values.TolFun),
    ("tolx", steps.TolX),
    ("equal-values", values.EqualValues),
    ("no-effect-coordinate", steps.NoEffect),
    ("no-effect-axis", steps.NoEffect(along="axis")),
    ("condition", steps.Condition),
    ("stagnation", stagnation.Stagnation),
    ("divergence", steps.Divergence),
    ("generations", steps.Generations),
    ("min-deviation", steps.MinDeviation),
    ("no-gain", values.NoGain),
    ("outclassed", values.DominatedRun),
    # Restart rules
    ("ipop", rules.IpopRestarts),
    ("bipop", rules.BipopRestarts),
    ("around-best", rules.RestartsAtBest),
    # The parts of the Bayesian search
    ("latin-hypercube", LatinHypercube),
    ("gaussian-process", GaussianProcess),
    ("expected-improvement", ExpectedImprovement),
    # Proposers
    ("evolution-strategy", LoopProposer),
    ("portfolio", portfolio.ParetoPortfolio),
    ("mo-cma", mo_cma.MoCma),
    ("como", como.Como),
    ("separable", coordinates.SeparableSearch),
    ("bfgs", multistart_bfgs.MultistartBfgs),
    ("trust-region", TrustRegion),
    ("bayesian", BayesianSearch),
    ("exact", cache.EvaluationCache),
    ("projection", projection.LinearProjection),
    ("by-facts", chooser.Chooser),
    ("l-bfgs-b", lbfgsb.Polish),
    ("posterior", PosteriorEstimator),
    ("response-surface", ResponseSurface),
    ("fresh-estimate", recommendation.MeanRecommender),
]

for name, item in (
    *SLOTS.items(),
    *PARTS,
    *conditions.CONDITIONS.items(),
    *portfolio.CONDITIONS.items(),
    ("default", auto.DEFAULT_SCHEDULE),
    *variants.PARTS,
    *PRESETS.items(),
    *variants.PRESETS.items(),
):
    register(name, item, KEYWORDS.get(name, ()))
