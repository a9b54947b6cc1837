"""CMA-ES learns the inverse Hessian: the eigenvectors of C converge to those of H."""

import numpy as np

import esker

N = 6
AXES = np.linalg.qr(np.random.default_rng(0).standard_normal((N, N))).Q  # by ascending curvature
ROOT = AXES * np.logspace(0, 3, N)  # H = ROOT ROOTᵀ, of condition 1e6


def main():
    """For every tenth generation: the axes' mean |cosine|, and the condition of C H."""
    rows = []

    def record_alignment(optimizer):
        if optimizer.generation % 10 == 1:
            eigenvectors = np.linalg.eigh(optimizer.covariance).eigenvectors[:, ::-1]
            alignment = abs(np.vecdot(eigenvectors, AXES, axis=0)).mean()
            rows.append(
                (
                    optimizer.generation,
                    alignment,
                    np.linalg.cond(ROOT.T @ optimizer.covariance @ ROOT),
                )
            )

    def objective(x):
        return np.sum((x @ ROOT) ** 2)

    esker.minimize(
        objective, np.ones(N), 1.0, strategy="cma", target=1e-10, seed=1, callback=record_alignment
    )
    return rows


if __name__ == "__main__":
    rows = main()
    print("generation  alignment  condition of C H")
    for generation, alignment, condition in rows[::4]:
        print(f"{generation:10}  {alignment:9.3f}  {condition:16.0f}")
