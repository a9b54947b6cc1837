"""Check a part against the contracts that the built-in parts keep."""

from esker_runtime.testing.checks import check_part

__all__ = ["check_part"]
