import copy

import pytest

from esker.composition.registry import registry
from esker_cli.main import main


@pytest.fixture
def scratch_registry(monkeypatch):
    """Restore the registry after the test."""
    registry.get_entries("preset")
    monkeypatch.setattr(
        registry, "_entries", {k: copy.copy(v) for k, v in registry._entries.items()}
    )
    monkeypatch.setattr(registry, "load_errors", [])
    monkeypatch.setattr(registry, "_slots", dict(registry.slots))
    monkeypatch.setattr(registry, "_keywords", dict(registry._keywords))


@pytest.fixture
def command(capfd, tmp_path, monkeypatch, scratch_registry):
    """Run `esker ...` in an empty directory, and return its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run_command(line):
        with pytest.raises(SystemExit) as exit_info:
            main(line.split() if isinstance(line, str) else line)
        return (exit_info.value.code, *capfd.readouterr())

    return run_command
