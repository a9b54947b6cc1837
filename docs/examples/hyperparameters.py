"""Tune a support vector machine on scikit-learn's digits."""

from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

import esker

IMAGES, DIGITS = (data[:300] for data in load_digits(return_X_y=True))


def compute_accuracy(parameters):
    return cross_val_score(SVC(**parameters), IMAGES, DIGITS, cv=3).mean()


def main():
    space = esker.Space(
        C=esker.Float(1e-2, 1e3, log=True),
        gamma=esker.Float(1e-6, 1, log=True),
        kernel=esker.Choice(["sigmoid", "poly", "rbf"]),
        degree=esker.Int(2, 5),
    )
    return esker.minimize(
        compute_accuracy, space=space, maximize=True, budget=60, workers=2, seed=1
    )


if __name__ == "__main__":
    result = main()
    print(f"accuracy {result.fun:.3f} after {result.nfev} evaluations")
    print(
        "C = {C:.3g}, gamma = {gamma:.3g}, kernel = {kernel}, degree = {degree}".format(**result.x)
    )
