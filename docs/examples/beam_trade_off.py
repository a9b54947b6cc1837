"""Mass against stiffness of a hollow cantilever, in steel or aluminium of stock thickness."""

import esker

LOAD, LENGTH = 5e3, 2.0  # N, m
# Young's modulus in Pa, density in kg/m³, and allowed stress in Pa.
MATERIALS = {"steel": (210e9, 7850.0, 160e6), "aluminium": (70e9, 2700.0, 110e6)}


def evaluate_beam(x):
    modulus, density, allowed_stress = MATERIALS[x["material"]]
    width, height, wall = x["width"], x["height"], x["wall_mm"] / 1000
    inertia = (width * height**3 - (width - 2 * wall) * (height - 2 * wall) ** 3) / 12
    mass = density * LENGTH * 2 * wall * (width + height - 2 * wall)
    stiffness = 3 * modulus * inertia / LENGTH**3 / 1e6  # kN/mm
    stress = LOAD * LENGTH * height / 2 / inertia
    return esker.Evaluation(
        {"mass": mass, "stiffness": stiffness},
        constraints=[stress - allowed_stress, height / wall - 60, height - 3 * width],
    )


def main():
    space = esker.Space(
        width=esker.Float(0.03, 0.2),
        height=esker.Float(0.03, 0.3),
        wall_mm=esker.Int(2, 10),
        material=esker.Choice(list(MATERIALS)),
    )
    objectives = {"mass": {"direction": "min", "reference": 80}, "stiffness": "max"}
    return esker.minimize(evaluate_beam, space=space, objectives=objectives, budget=200, seed=1)


if __name__ == "__main__":
    result = main()
    designs = sorted(zip(result.fun.tolist(), result.x, strict=True), key=lambda pair: pair[0])
    for (mass, stiffness), x in designs[:: max(1, len(designs) // 10)]:
        print(
            f"{mass:5.1f} kg {stiffness:5.2f} kN/mm  {x['material']:9} "
            f"{1000 * x['width']:.0f} x {1000 * x['height']:.0f} x {x['wall_mm']} mm"
        )
