"""Constrained problems with known optima: two designs, and some of the CEC 2006 set.

Liang et al., Problem definitions and evaluation criteria for the CEC 2006 special session on
constrained real-parameter optimization (2006).
"""

from collections.abc import Callable
from typing import NamedTuple


class ConstrainedProblem(NamedTuple):
    f: Callable
    bounds: list
    optimum: float
    g: Callable | None = None
    h: Callable | None = None


def compute_beam_constraints(x):
    b, h, tw, tf = x
    inertia = (b * h**3 - (b - 2 * tw) * (h - 2 * tf) ** 3) / 12
    return [1e4 * 25 * h / (8 * inertia) - 2e8, 5e4 * 625 / (384 * 2.1e11 * inertia) - 0.01]


def compute_spring_constraints(x):
    d, coil, turns = x
    shear = (4 * coil**2 - d * coil) / (12566 * (coil * d**3 - d**4) or 1e-30) + 1 / (5108 * d**2)
    return [
        1 - coil**3 * turns / (71785 * d**4),
        shear - 1,
        1 - 140.45 * d / (coil**2 * turns),
        (coil + d) / 1.5 - 1,
    ]


def compute_g01_constraints(x):
    pairs = [(0, 1, 9, 10), (0, 2, 9, 11), (1, 2, 10, 11)]
    sums = [2 * x[a] + 2 * x[b] + x[c] + x[d] - 10 for a, b, c, d in pairs]
    return [*sums, *(x[9:12] - 8 * x[:3]), *(x[9:12] - 2 * x[3:9:2] - x[4:9:2])]


def compute_g04_constraints(x):
    a, b, c, d, e = x
    u = 85.334407 + 0.0056858 * b * e + 0.0006262 * a * d - 0.0022053 * c * e
    v = 80.51249 + 0.0071317 * b * e + 0.0029955 * a * b + 0.0021813 * c * c
    w = 9.300961 + 0.0047026 * c * e + 0.0012547 * a * c + 0.0019085 * c * d
    return [u - 92, -u, v - 110, 90 - v, w - 25, 20 - w]


def compute_g07_objective(x):
    centers, weights = [10, 5, 3, 1, 0, 11, 10, 7], [1, 4, 1, 2, 5, 7, 2, 1]
    a, b = x[:2]
    return a * a + b * b + a * b - 14 * a - 16 * b + (x[2:] - centers) ** 2 @ weights + 45


def compute_g07_constraints(x):
    a, b, c, d, e, f, g, h, i, j = x
    return [
        -105 + 4 * a + 5 * b - 3 * g + 9 * h,
        10 * a - 8 * b - 17 * g + 2 * h,
        -8 * a + 2 * b + 5 * i - 2 * j - 12,
        3 * (a - 2) ** 2 + 4 * (b - 3) ** 2 + 2 * c * c - 7 * d - 120,
        5 * a * a + 8 * b + (c - 6) ** 2 - 2 * d - 40,
        a * a + 2 * (b - 2) ** 2 - 2 * a * b + 14 * e - 6 * f,
        0.5 * (a - 8) ** 2 + 2 * (b - 4) ** 2 + 3 * e * e - f - 30,
        -3 * a + 6 * b + 12 * (i - 8) ** 2 - 7 * j,
    ]


def compute_g09_objective(x):
    a, b, c, d, e, f, g = x
    first = (a - 10) ** 2 + 5 * (b - 12) ** 2 + c**4 + 3 * (d - 11) ** 2
    return first + 10 * e**6 + 7 * f * f + g**4 - 4 * f * g - 10 * f - 8 * g


def compute_g09_constraints(x):
    a, b, c, d, e, f, g = x
    return [
        -127 + 2 * a * a + 3 * b**4 + c + 4 * d * d + 5 * e,
        -282 + 7 * a + 3 * b + 10 * c * c + d - e,
        -196 + 23 * a + b * b + 6 * f * f - 8 * g,
        4 * a * a + b * b - 3 * a * b + 2 * c * c + 5 * f - 11 * g,
    ]


def compute_g10_constraints(x):
    a, b, c, d, e, f, g, h = x
    return [
        -1 + 0.0025 * (d + f),
        -1 + 0.0025 * (e + g - d),
        -1 + 0.01 * (h - e),
        -a * f + 833.33252 * d + 100 * a - 83333.333,
        -b * g + 1250 * e + b * d - 1250 * d,
        -c * h + 1250000 + c * e - 2500 * e,
    ]


def compute_g18_constraints(x):
    a, b, c, d, e, f, g, h, i = x
    differences = [(c, d), (i, 0), (e, f), (a, b - i), (a - e, b - f), (a - g, b - h)]
    differences += [(c - e, d - f), (c - g, d - h), (g, h - i)]
    return [
        *(u * u + v * v - 1 for u, v in differences),
        b * c - a * d,
        -c * i,
        e * i,
        f * g - e * h,
    ]


PROBLEMS = {
    "box beam": ConstrainedProblem(
        lambda x: 2 * x[0] * x[3] + 2 * (x[1] - 2 * x[3]) * x[2],
        [(0.1, 0.5), (0.2, 1), (0.005, 0.02), (0.008, 0.03)],
        0.0041885016,
        compute_beam_constraints,
    ),
    "spring": ConstrainedProblem(
        lambda x: (x[2] + 2) * x[1] * x[0] ** 2,
        [(0.05, 2), (0.25, 1.3), (2, 15)],
        0.01266523,
        compute_spring_constraints,
    ),
    "g01": ConstrainedProblem(
        lambda x: 5 * x[:4].sum() - 5 * x[:4] @ x[:4] - x[4:].sum(),
        [(0, 1)] * 9 + [(0, 100)] * 3 + [(0, 1)],
        -15,
        compute_g01_constraints,
    ),
    "g04": ConstrainedProblem(
        lambda x: 5.3578547 * x[2] ** 2 + 0.8356891 * x[0] * x[4] + 37.293239 * x[0] - 40792.141,
        [(78, 102), (33, 45), (27, 45), (27, 45), (27, 45)],
        -30665.53867,
        compute_g04_constraints,
    ),
    "g06": ConstrainedProblem(
        lambda x: (x[0] - 10) ** 3 + (x[1] - 20) ** 3,
        [(13, 100), (0, 100)],
        -6961.813876,
        lambda x: [100 - (x - 5) @ (x - 5), (x[0] - 6) ** 2 + (x[1] - 5) ** 2 - 82.81],
    ),
    "g07": ConstrainedProblem(
        compute_g07_objective, [(-10, 10)] * 10, 24.30620907, compute_g07_constraints
    ),
    "g09": ConstrainedProblem(
        compute_g09_objective, [(-10, 10)] * 7, 680.6300574, compute_g09_constraints
    ),
    "g10": ConstrainedProblem(
        lambda x: x[:3].sum(),
        [(100, 1e4), (1e3, 1e4), (1e3, 1e4)] + [(10, 1e3)] * 5,
        7049.248021,
        compute_g10_constraints,
    ),
    "g11": ConstrainedProblem(
        lambda x: x[0] ** 2 + (x[1] - 1) ** 2, [(-1, 1)] * 2, 0.75, h=lambda x: x[1] - x[0] ** 2
    ),
    "g15": ConstrainedProblem(
        lambda x: 1000 - x @ x - x[1] ** 2 - x[0] * x[1] - x[0] * x[2],
        [(0, 10)] * 3,
        961.7151721,
        h=lambda x: [x @ x - 25, x @ [8, 14, 7] - 56],
    ),
    "g18": ConstrainedProblem(
        lambda x: (
            -0.5 * (x[0] * x[3] - x[1] * x[2] + (x[2] - x[4]) * x[8] + x[4] * x[7] - x[5] * x[6])
        ),
        [(-10, 10)] * 8 + [(0, 20)],
        -0.8660254,
        compute_g18_constraints,
    ),
}
