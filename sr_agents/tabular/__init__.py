"""Tabular tools: exact answers for a known MDP, TD learning, eigenoptions, and an SR over logged sequences."""

from sr_agents.tabular.exact import (
    hitting_discount,
    optimal_policy,
    optimal_values,
    policy_transitions,
    policy_values,
    successor_matrix,
    toy_text_model,
)
from sr_agents.tabular.indexing import ObservationIndex
from sr_agents.tabular.options import Eigenoption, eigenoptions, eigenvectors
from sr_agents.tabular.sequences import SequenceSR
from sr_agents.tabular.switching import best_subgoal, subgoal_policy, switching_advantages, switching_successor_matrix
from sr_agents.tabular.td import TDSuccessor
from sr_agents.tabular.wrappers import EigenoptionActions, EigenvectorReward, SRNormBonus

__all__ = [
    "Eigenoption",
    "EigenoptionActions",
    "EigenvectorReward",
    "ObservationIndex",
    "SRNormBonus",
    "SequenceSR",
    "TDSuccessor",
    "best_subgoal",
    "eigenoptions",
    "eigenvectors",
    "hitting_discount",
    "optimal_policy",
    "optimal_values",
    "policy_transitions",
    "policy_values",
    "subgoal_policy",
    "successor_matrix",
    "switching_advantages",
    "switching_successor_matrix",
    "toy_text_model",
]
