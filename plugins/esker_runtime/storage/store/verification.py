"""Reject a resume whose objective or constraint functions differ from those of the stored run."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from esker.errors import InputError
from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.storage.store.entries import Entry, open_store
from esker_runtime.storage.store.fingerprint import compute_fingerprint
from esker_runtime.storage.store.reevaluation import Comparison
from esker_runtime.storage.store.references import read_reference
from esker_runtime.storage.store.variables import Variables, to_json_value

# A function may change its own data, such as a call counter. For each store and key, this has the
# stored memory digest and the digest in which the latest run in this process left the function.
_final_digests: dict[tuple[Path, str], tuple[str, str]] = {}


class FunctionVerifier:
    """Compares `function`, whose `role` is "objective" or "constraints", with a store."""

    def __init__(self, store_name: str, store_path: Path, role: str, function: Any) -> None:
        self.store_name, self.store_path = store_name, store_path
        self.role, self.function = role, function
        self.key = f"{role}_fingerprint"
        memory_digest, program_digest = compute_fingerprint(function)
        self.record: dict[str, Any] = {"memory": memory_digest, "program": program_digest}
        if hasattr(function, "get_fingerprint_sources"):  # a `Program`
            self.record["limits"] = function.limits
        self.is_saved = False

    def verify(self, evaluate: Callable[[Any], Evaluation], variables: Variables) -> str | None:
        """Raise InputError if the outputs differ. If only the code does, say what was checked."""
        with open_store(self.store_path) as (db, _):
            stored = db.get_optional(self.key)
            reference = read_reference(db, variables)
        if stored and self._is_unchanged(stored):
            self.record, self.is_saved = stored, True
        if reference is None:
            return None
        comparison = Comparison(reference, evaluate, has_value=self.role == "objective")
        if mismatch := comparison.find_mismatch(has_code_changed=not self.is_saved):
            raise self._make_mismatch_error(*mismatch)
        if self.is_saved:
            return None
        return (
            f"The code or data of the {self.role} {'changed' if stored else 'may have changed'} "
            f"since the last run. The outputs agree with the store at the "
            f"{len(comparison.checked_numbers)} points that were checked, which differ in each "
            "variable and option. The other stored values are assumed to hold."
        )

    def record_final_state(self) -> None:
        final_digest = compute_fingerprint(self.function).memory_digest
        _final_digests[self.store_path, self.key] = self.record["memory"], final_digest

    def _is_unchanged(self, stored: dict[str, Any]) -> bool:
        old, new = stored["memory"], self.record["memory"]
        is_equal = old == new or (old, new) == _final_digests.get((self.store_path, self.key))
        return bool(is_equal and stored["program"] == self.record["program"])

    def _make_mismatch_error(self, entry: Entry, current: Evaluation) -> InputError:
        name = self.store_name
        return InputError(
            f'The store "{name}" holds a run of another problem: the {self.role} changed. At '
            f"x = {to_json_value(entry.x)!r:.300} the output is now "
            f"{self._format_outputs(current)}, where the store has "
            f"{self._format_outputs(entry.evaluation)}. The store was not modified. Undo the "
            "change to resume, or warm-start a new store from this one: in Python, pass "
            f'x0=esker.read_store({name!r}).x and store="new.db"; in a shell, run '
            f'`esker export "{name}" > old.csv` and add `--initial old.csv --store new.db`. If the '
            "difference is only noise, pass verify=False or --no-verify."
        )

    def _format_outputs(self, evaluation: Evaluation) -> str:
        fields = {"value": evaluation.value} if self.role == "objective" else {}
        for name in ("constraints", "equalities", "error"):
            if field := getattr(evaluation, name):
                fields[name] = field
        if self.role == "objective" and evaluation.residuals is not None:
            fields["residuals"] = evaluation.residuals.tolist()
        return ", ".join(f"{name} {field!r:.300}" for name, field in fields.items())
