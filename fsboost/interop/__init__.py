"""Bridges to other libraries."""

from fsboost.interop.xgboost import xgboost_objective

__all__ = ["xgboost_objective"]
