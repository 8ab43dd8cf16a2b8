"""A pytest plugin that switches off the rule named by MPFAST_MUTANT, as its module is imported. No file changes."""

import os
from importlib.machinery import SourceFileLoader

from decision_rules import RULES

RULE = next(rule for rule in RULES if rule.name == os.environ["MPFAST_MUTANT"])
usual_code = SourceFileLoader.get_code


def get_code(loader, name):
    if name != RULE.module:
        return usual_code(loader, name)
    return compile(RULE.switched_off(), loader.path, "exec", dont_inherit=True)


SourceFileLoader.get_code = get_code
