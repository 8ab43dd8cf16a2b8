"""The paper's four classifiers in scikit-learn, and their conversion to the arrays of `predictors`."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from mpfast.pipeline.decide.predictors import FOREST_DEPTH, Arrays, Floats
from mpfast.support.perceptron import ACTIVATIONS

LAYERS = (50, 30, 20, 20)
SHAPES = {"hidden_layer_sizes": [(50,), LAYERS], "activation": list(ACTIVATIONS), "alpha": [1e-5, 1e-4, 0.05]}
GRID = [SHAPES | {"solver": ["adam"]}, SHAPES | {"solver": ["sgd"], "learning_rate": ["constant", "adaptive"]}]
GRID_FOLDS = 3


def estimator(classifier: str, **changes: Any) -> Any:
    """Returns an untrained classifier with the paper's settings, and any `changes` to them.

    Only the MLP's solver differs from the paper's, because SGD fails to train four logistic layers.
    """
    untrained = {
        "mlp": MLPClassifier(LAYERS, "logistic", alpha=1e-5, learning_rate_init=0.01, tol=1e-3, random_state=0),
        "svm": SVC(C=10, kernel="rbf", gamma="auto"),
        "rf": RandomForestClassifier(100, criterion="gini", max_depth=FOREST_DEPTH, random_state=0),
        "nb": GaussianNB(var_smoothing=1e-9),
    }
    return untrained[classifier].set_params(**changes)


def fit(untrained: Any, features: Floats, hit: NDArray[np.bool_]) -> Any:
    """Fits a classifier without warning that it has not converged."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # held-out frames tell how it went
        return untrained.fit(features, hit)


def search_grid(features: Floats, hit: NDArray[np.bool_]) -> dict[str, Any]:
    """Returns the MLP's settings from `GRID` that have the least log loss in cross-validation."""
    search = GridSearchCV(estimator("mlp"), GRID, scoring="neg_log_loss", cv=GRID_FOLDS, refit=False)
    return dict(fit(search, features, hit).best_params_)


def arrays_of(fitted: Any) -> Arrays:
    """Returns the plain arrays from which `predictors` scores frames without scikit-learn."""
    if isinstance(fitted, MLPClassifier):
        weights = {f"weights_{layer}": values for layer, values in enumerate(fitted.coefs_)}
        biases = {f"biases_{layer}": values for layer, values in enumerate(fitted.intercepts_)}
        return {"activation": np.array(fitted.activation), **weights, **biases}
    if isinstance(fitted, SVC):
        return {
            "vectors": fitted.support_vectors_,
            "weights": fitted.dual_coef_[0],
            "bias": fitted.intercept_,
            "gamma": np.array(1 / fitted.n_features_in_),
        }
    if isinstance(fitted, GaussianNB):
        return {"means": fitted.theta_, "variances": fitted.var_, "priors": fitted.class_prior_}
    return _forest_arrays([member.tree_ for member in fitted.estimators_])


def _forest_arrays(trees: list[Any]) -> Arrays:
    """Joins all trees into one table of nodes, in which a leaf is its own child."""
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    children = []
    for root, tree in zip(roots, trees, strict=True):
        pairs = np.column_stack([tree.children_left, tree.children_right])
        children.append(root + np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs))
    votes = np.concatenate([tree.value[:, 0] for tree in trees])
    return {
        "roots": roots,
        "children": np.concatenate(children),
        "feature": np.concatenate([tree.feature for tree in trees]).clip(0),
        "split": np.concatenate([tree.threshold for tree in trees]),
        "hit_share": votes[:, 1] / votes.sum(axis=1),
    }
