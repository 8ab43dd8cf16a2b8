"""The list of rules follows the source, so that `make mutants` cannot go stale unseen."""

import pytest
from decision_rules import RULES
from run_mutants import TESTS


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_each_rule_can_be_switched_off(rule):
    assert rule.source().count(rule.text) == 1
    compile(rule.switched_off(), rule.module, "exec")
    assert f"test_{rule.tested_in}" in {path.stem for path in TESTS}


def test_no_two_rules_share_a_name():
    assert len({rule.name for rule in RULES}) == len(RULES)
