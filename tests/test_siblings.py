import numpy as np
import pytest
from problems import ROWS, coarse, policies
from sklearn import datasets, ensemble, metrics, tree

import fsboost as fb

X, y = coarse()
HELD = coarse(seed=1, rows=4000)


def forest(**settings):
    return fb.forest(X, y, valid=HELD, **({"depth": 4} | settings))


def test_a_bootstrap_holds_63_percent_of_the_rows():
    shares = [
        np.isnan(forest(n_trees=1, seed=s).history.out_of_bag_predictions).mean() for s in range(20)
    ]
    assert np.mean(shares) == pytest.approx(1 - np.exp(-1), abs=0.01)
    assert forest().trees.weight.sum(axis=1).mean() == pytest.approx(ROWS, rel=0.02)


def test_out_of_bag_error_tracks_test_error():
    gaps = []
    for seed in range(5):
        rows, target = coarse(seed=10 + seed)
        model = fb.forest(rows, target, valid=HELD, depth=4)
        history = model.history
        own = ((history.out_of_bag_predictions - target) ** 2).mean() / 2
        assert history.out_of_bag[-1] == pytest.approx(own, 1e-4)
        assert history.out_of_bag[-1] > 1.03 * history.train[-1]
        gaps.append(history.out_of_bag[-1] / history.valid[-1])
    assert np.mean(gaps) == pytest.approx(1, abs=0.06)


def test_a_forest_is_the_mean_of_its_trees_at_every_stage(tmp_path):
    forest(n_trees=12).save(tmp_path / "forest")
    model = fb.load(tmp_path / "forest")
    stages = list(model.staged_predict(HELD[0]))
    errors = [((stage - HELD[1]) ** 2).mean() / 2 for stage in stages]
    np.testing.assert_allclose(errors, model.history.valid[1:], rtol=1e-4)
    for first in forest(n_trees=5), model[:5]:
        np.testing.assert_allclose(first.predict(HELD[0]), stages[4], atol=1e-6)


def test_without_sampling_a_forest_of_stumps_is_scikit_learns_stump():
    model = fb.forest(X, y, n_trees=3, depth=1, replace=False, colsample_level=1, l2=0)
    stump = tree.DecisionTreeRegressor(max_depth=1).fit(X, y)
    np.testing.assert_allclose(model.predict(X), stump.predict(X), atol=1e-6)
    assert model.history.out_of_bag is None


def test_pasting_patches_and_random_splits():
    settings = {"replace": False, "subsample": 0.4, "colsample": 0.5, "colsample_level": 0.5}
    model = forest(random_splits=True, n_trees=300, **settings)
    feature, threshold = np.asarray(model.trees.feature), np.asarray(model.trees.threshold)
    assert model.trees.weight.sum(axis=1).mean() == pytest.approx(0.4 * ROWS, rel=0.02)
    assert max(len(set(columns) - {-1}) for columns in feature) == 2
    assert set(threshold[feature[:, 0] == 0, 0]) == set(range(1, 10))
    singles = [forest(random_splits=True, n_trees=1, seed=s, **settings) for s in range(20)]
    typical = np.mean([single.history.valid[1] for single in singles])
    assert model.history.valid[-1] < typical < model.history.valid[0]


def test_a_default_forest_classifies_about_as_well_as_scikit_learns():
    rows, labels = datasets.load_breast_cancer(return_X_y=True)
    model = fb.forest(rows, labels, fb.losses.logistic(), n_trees=60)
    theirs = ensemble.RandomForestClassifier(oob_score=True, random_state=0).fit(rows, labels)
    chances = model.history.out_of_bag_predictions
    assert ((chances > 0.5) == labels).mean() > theirs.oob_score_ - 0.015
    assert metrics.brier_score_loss(labels, chances) < 1.15 * metrics.brier_score_loss(
        labels, theirs.oob_decision_function_[:, 1]
    )


def test_a_forest_of_counts_keeps_the_total():
    table, claims, offset = policies()
    claims = np.random.default_rng(0).binomial(claims.astype(int), 0.1)
    model = fb.forest(table, claims, fb.losses.poisson(), offset=offset, depth=6)
    assert model.predict(table, offset).sum() == pytest.approx(claims.sum(), rel=0.02)


@pytest.mark.parametrize(("rate", "weighted"), [(1.0, False), (0.5, True)])
def test_adaboost_equals_scikit_learns_on_few_values(rate, weighted):
    rows, labels = coarse("logistic")
    weight = np.random.default_rng(0).uniform(0.5, 2, ROWS) if weighted else None
    ours = fb.adaboost(rows, labels, n_trees=60, learning_rate=rate, weight=weight)
    theirs = ensemble.AdaBoostClassifier(n_estimators=60, learning_rate=rate, random_state=0)
    theirs.fit(rows, labels, weight)
    np.testing.assert_allclose(ours.history.errors, theirs.estimator_errors_, atol=1e-5)
    np.testing.assert_allclose(ours.history.votes, theirs.estimator_weights_, atol=1e-4)
    votes = theirs.decision_function(HELD[0]) / 2 * theirs.estimator_weights_.sum()
    np.testing.assert_allclose(ours.predict_raw(HELD[0]), votes, atol=1e-3)


def test_example_10_2_of_the_elements():
    errors = []
    for seed in range(3):
        rows, labels = datasets.make_hastie_10_2(12_000, random_state=seed)
        train, is_positive = (rows[:2000], labels[:2000] > 0), labels[2000:] > 0
        discrete = fb.adaboost(*train, n_trees=400)
        real = fb.fit(*train, fb.losses.adaboost(), n_trees=400, depth=1, learning_rate=1)
        errors.append(
            [((m.predict(rows[2000:]) > 0.5) != is_positive).mean() for m in (discrete, real)]
        )
    np.testing.assert_allclose(np.mean(errors, axis=0), [0.116, 0.058], atol=0.01)


def test_adaboost_stays_finite_when_a_tree_is_perfect_or_useless():
    perfect = fb.adaboost(X, X[:, 0] > 4, n_trees=60)
    np.testing.assert_allclose(perfect.predict(X), X[:, 0] > 4, atol=1e-6)
    useless = fb.adaboost(0 * X, np.arange(ROWS) % 2, n_trees=60)
    np.testing.assert_allclose(useless.predict(X), 0.5, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fb.adaboost(X, np.sign(y)), "outside the loss's domain"),
        (lambda: fb.adaboost(X, y > 0, l2=1), "Unknown setting 'l2'"),
        (lambda: fb.forest(X, y, learning_rate=0.1), "Unknown setting 'learning_rate'"),
        (lambda: fb.forest(X, y, replace="no"), "replace must be True or False"),
        (lambda: fb.forest(X, y, n_trees=None), "n_trees"),
        (lambda: fb.fit(X, y, start=forest(), n_trees=1), "forest"),
    ],
)
def test_what_does_not_apply_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
