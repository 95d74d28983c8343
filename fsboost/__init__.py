"""Gradient boosting as gradient descent in function space."""

from fsboost import interop, losses
from fsboost.boosting.core import boost, ensemble, init, step
from fsboost.boosting.fit import fit
from fsboost.boosting.holdout import Holdout
from fsboost.boosting.round import State
from fsboost.data.dataset import Dataset, prepare
from fsboost.losses.loss import Loss
from fsboost.model.ensemble import Ensemble, load
from fsboost.model.history import History
from fsboost.trees.tree import Tree

__all__ = [
    "Dataset",
    "Ensemble",
    "History",
    "Holdout",
    "Loss",
    "State",
    "Tree",
    "boost",
    "ensemble",
    "fit",
    "init",
    "interop",
    "load",
    "losses",
    "prepare",
    "step",
]
