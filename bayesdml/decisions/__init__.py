"""From an estimate to a decision: whom to treat, and the checks on what the networks learnt."""

from bayesdml.decisions.balance import Balance, balance
from bayesdml.decisions.importance import Importance, importance
from bayesdml.decisions.menu import Objective, build_menu
from bayesdml.decisions.policy import Policy, learn_policy
from bayesdml.decisions.ranking import Ranking, ranking

__all__ = [
    "Balance",
    "Importance",
    "Objective",
    "Policy",
    "Ranking",
    "balance",
    "build_menu",
    "importance",
    "learn_policy",
    "ranking",
]
