"""Gradient boosting as gradient descent in function space."""

from fsboost import interop, losses
from fsboost.boosting.adaboost import adaboost
from fsboost.boosting.core import boost, ensemble, init, step
from fsboost.boosting.fit import fit
from fsboost.boosting.forest import forest
from fsboost.boosting.holdout import Holdout
from fsboost.boosting.round import State
from fsboost.data.dataset import Dataset, prepare
from fsboost.losses.loss import Loss
from fsboost.model.ensemble import Ensemble, load
from fsboost.model.history import History
from fsboost.trees.tree import Tree
from fsboost.tuning.cross_validation import CrossValidation, cross_validate
from fsboost.tuning.search import Search, search

__all__ = [
    "CrossValidation",
    "Dataset",
    "Ensemble",
    "History",
    "Holdout",
    "Loss",
    "Search",
    "State",
    "Tree",
    "adaboost",
    "boost",
    "cross_validate",
    "ensemble",
    "fit",
    "forest",
    "init",
    "interop",
    "load",
    "losses",
    "prepare",
    "search",
    "step",
]
