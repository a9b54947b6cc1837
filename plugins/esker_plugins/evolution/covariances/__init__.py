"""Parts that adapt the covariance. Its representations are in `models`."""
