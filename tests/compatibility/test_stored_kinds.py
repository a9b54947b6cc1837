"""The stored kinds change only together with their versions."""

from compatibility.stored_kinds import find_incompatible_kinds, get_current_kinds, read_listed_kinds


def test_kinds_match_the_checked_in_list():
    listed, current = read_listed_kinds(), get_current_kinds()
    assert not find_incompatible_kinds(listed, current), "Increment the version in @stateful."
    assert listed == current, "Run: python tests/compatibility/stored_kinds.py"


def test_changed_keys_require_a_higher_version():
    listed = {"kind": (1, ["path"])}
    assert find_incompatible_kinds(listed, {"kind": (1, ["path", "rate"])}) == ["kind"]
    assert find_incompatible_kinds(listed, {}) == ["kind"]
    assert not find_incompatible_kinds(listed, {"kind": (2, ["path", "rate"])})
