"""The lightest hollow steel cantilever that carries its load."""

import esker

LOAD, LENGTH, YOUNGS_MODULUS, DENSITY = 5e3, 2.0, 210e9, 7850.0  # N, m, Pa, kg/m³


def compute_mass(x):
    return DENSITY * LENGTH * 2 * x["wall"] * (x["width"] + x["height"] - 2 * x["wall"])


def compute_constraints(x):
    """Each in its own units: they need no scaling."""
    width, height, wall = x["width"], x["height"], x["wall"]
    inertia = (width * height**3 - (width - 2 * wall) * (height - 2 * wall) ** 3) / 12
    stress = LOAD * LENGTH * height / 2 / inertia
    deflection = LOAD * LENGTH**3 / (3 * YOUNGS_MODULUS * inertia)
    return [stress - 160e6, deflection - 0.008, height / wall - 60, height - 3 * width]


def main():
    space = esker.Space(
        width=esker.Float(0.03, 0.3), height=esker.Float(0.03, 0.3), wall=esker.Float(0.001, 0.01)
    )
    return esker.minimize(
        compute_mass, space=space, constraints=compute_constraints, budget=100, seed=1
    )


if __name__ == "__main__":
    result = main()
    print(f"{result.fun:.2f} kg after {result.nfev} evaluations")
    for name, metres in result.x.items():
        print(f"{name} = {1000 * metres:.2f} mm")
