"""Reject a resume whose objective or constraint functions differ from those of the stored run."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from esker.errors import InputError
from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.storage.store.entries import open_store
from esker_runtime.storage.store.fingerprint import compute_fingerprint
from esker_runtime.storage.store.input_files import compute_file_digest
from esker_runtime.storage.store.reevaluation import Mismatch, find_mismatch, read_reference
from esker_runtime.storage.store.variables import to_json_value

log = logging.getLogger("esker")

# A function may change its own data, such as a call counter. For each store and key, this has the
# stored memory digest and the digest in which the latest run in this process left the function.
_final_digests: dict[tuple[Path, str], tuple[str, str]] = {}


class FunctionVerifier:
    """Compares `function`, whose `role` is "objective" or "constraints", with its fingerprint."""

    def __init__(self, store_name: str, store_path: Path, role: str, function: Any) -> None:
        self.store_name, self.store_path = store_name, store_path
        self.role, self.function = role, function
        self.key = f"{role}_fingerprint"
        fingerprint = compute_fingerprint(function)
        own_paths = [Path(f"{store_path}{end}") for end in ("", "-wal", "-shm", "-lock")]
        self.file_paths = {
            # Relative, so that a directory can be moved together with its store.
            str(path).removeprefix(f"{store_path.parent}{os.sep}"): path
            for path in fingerprint.file_paths.difference(own_paths)
        }
        self.record: dict[str, Any] = {
            "memory": fingerprint.memory_digest,
            "program": fingerprint.program_digest,
            "files": {name: compute_file_digest(path) for name, path in self.file_paths.items()},
        }
        if hasattr(function, "get_fingerprint_sources"):  # a `Program`
            self.record["limits"] = function.limits
        self.is_saved = False
        self.has_unclassified_files = True

    def verify(self, evaluate: Callable[[Any], Evaluation]) -> None:
        """Raise InputError if the fingerprint and the outputs both differ. This writes nothing."""
        with open_store(self.store_path) as (db, variables):
            stored = db.get(self.key) if db.has_key(self.key) else None
            if not db.query_scalar("SELECT 1 FROM evaluations"):
                return
            if stored and not self._list_changes(stored):
                self.record, self.is_saved, self.has_unclassified_files = stored, True, False
                return
            reference = read_reference(db, variables)
        if reference is None:
            return
        cause = (
            f"changed since the last run ({', '.join(self._list_changes(stored))})"
            if stored
            else "had no stored fingerprint"
        )
        log.info("The %s %s. Evaluating the best stored point again.", self.role, cause)
        if mismatch := find_mismatch(reference, evaluate, has_value=self.role == "objective"):
            raise self._make_mismatch_error(cause, mismatch)
        self.exclude_output_files()

    def exclude_output_files(self) -> None:
        """Call this after an evaluation. A file that it changed, such as a log, is no input."""
        if self.has_unclassified_files:
            self.has_unclassified_files = False
            digests = self.record["files"]
            for name, path in self.file_paths.items():
                if compute_file_digest(path) != digests[name]:
                    del digests[name]
                    self.is_saved = False

    def record_final_state(self) -> None:
        final_digest = compute_fingerprint(self.function).memory_digest
        _final_digests[self.store_path, self.key] = self.record["memory"], final_digest

    def _list_changes(self, stored: dict[str, Any]) -> list[str]:
        current = self.record
        changes = [
            name for name, old in stored["files"].items() if current["files"].get(name) != old
        ]
        if stored["program"] != current["program"]:
            changes.append("the command or its files")
        digests = stored["memory"], current["memory"]
        if digests[0] != digests[1] and digests != _final_digests.get((self.store_path, self.key)):
            changes.append("Python code or data")
        return changes

    def _make_mismatch_error(self, cause: str, mismatch: Mismatch) -> InputError:
        name = self.store_name
        return InputError(
            f'The store "{name}" holds a run of another problem: the {self.role} {cause}, and at '
            f"x = {to_json_value(mismatch.x)!r:.300} the output is now "
            f"{self._format_outputs(mismatch.current)}, where the store has "
            f"{self._format_outputs(mismatch.stored)}. The store was not modified. Undo the change "
            "to resume, or warm-start a new store from this one: in Python, pass "
            f'x0=esker.read_store({name!r}).x and store="new.db"; in a shell, run '
            f'`esker export "{name}" > old.csv` and add `--initial old.csv --store new.db`.'
        )

    def _format_outputs(self, evaluation: Evaluation) -> str:
        fields = {"value": evaluation.value} if self.role == "objective" else {}
        for name in ("constraints", "equalities", "error"):
            if field := getattr(evaluation, name):
                fields[name] = field
        return ", ".join(f"{name} {field!r:.300}" for name, field in fields.items())
