"""Gradient boosting as gradient descent in function space."""

from fsboost import explain, interop, losses, metrics, plot
from fsboost.boosting.adaboost import adaboost
from fsboost.boosting.core import boost, ensemble, init, step
from fsboost.boosting.fit import fit
from fsboost.boosting.forest import forest
from fsboost.boosting.holdout import Holdout
from fsboost.boosting.round import State
from fsboost.data.dataset import Dataset, prepare
from fsboost.losses.loss import Loss
from fsboost.model.balance import balance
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
    "balance",
    "boost",
    "cross_validate",
    "ensemble",
    "explain",
    "fit",
    "forest",
    "init",
    "interop",
    "load",
    "losses",
    "metrics",
    "plot",
    "prepare",
    "search",
    "step",
]
