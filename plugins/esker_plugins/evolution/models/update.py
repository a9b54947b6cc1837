"""The update that the full and the diagonal model both accept."""

from esker import Points, Vector

# (decay_factor, rows, weights, positive_count, path_weight, path) means
#     C ← decay_factor C + Σ weightsᵢ rowsᵢ rowsᵢᵀ + path_weight path pathᵀ.
# The weights after the first `positive_count` are negative. The model may retain the arrays.
type CovarianceUpdate = tuple[float, Points, Vector, int, float, Vector]
