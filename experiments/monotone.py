"""What it costs, on freMTPL2, that frequency may never fall as BonusMalus rises."""

import datasets
import tasks
from libraries import fit_fsboost, fit_xgboost

folder = datasets.parser(__doc__).parse_args().data
task = tasks.fremtpl2_frequency(folder).using(n_trees=1000, patience=50, validate=True)
print("| library | test deviance | monotone | cost |\n|---|---|---|---|")
for name, fit in {"fsboost": fit_fsboost, "XGBoost": fit_xgboost}.items():
    free, held = (task.test_loss(fit(task.using(monotone=m))[1]) for m in ({}, {"BonusMalus": 1}))
    print(f"| {name} | {free:.4f} | {held:.4f} | {held / free - 1:.2%} |")
