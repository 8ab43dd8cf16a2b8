"""The list of rules follows the source, so that `make mutants` cannot go stale unseen."""

import ast

import pytest
from decision_rules import RULES, SOURCE
from run_mutants import TESTS


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_each_rule_can_be_switched_off(rule):
    assert rule.source().count(rule.text) == 1
    compile(rule.switched_off(), rule.module, "exec")
    assert f"test_{rule.tested_in}" in {path.stem for path in TESTS}


def test_no_two_rules_share_a_name():
    assert len({rule.name for rule in RULES}) == len(RULES)


def test_the_pipeline_gives_every_fractional_threshold_a_name():
    """Whole numbers and halves are left to review, since most are steps in an array or the middle of a pixel."""
    unnamed = [
        f"{path.name}, line {node.lineno}"
        for path in (SOURCE / "mpfast/pipeline").rglob("*.py")
        for function in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(function, ast.FunctionDef) and path.stem not in ("model", "predictors")
        for node in ast.walk(function)
        if isinstance(node, ast.Constant) and isinstance(node.value, float) and 2 * node.value % 1
    ]
    assert not unnamed
