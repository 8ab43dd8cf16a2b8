"""ROC and purity curves: how a selection fares as its threshold falls."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import auc, roc_curve


class Curves(NamedTuple):
    """The curves as arrays, with an entry for each distinct threshold from the empty selection to the whole.

    Patterns with tied scores enter the selection together.
    """

    threshold: NDArray[np.float64]
    selected: NDArray[np.int64]
    false_positive_rate: NDArray[np.float64]
    recall: NDArray[np.float64]
    precision: NDArray[np.float64]

    @property
    def purity(self) -> NDArray[np.float64]:
        """Recall times precision at each threshold."""
        return self.recall * self.precision

    @property
    def best(self) -> int:
        """The index of the entry that lies farthest above the ROC curve's diagonal."""
        return int(np.argmax(self.recall - self.false_positive_rate))

    @property
    def auc(self) -> float:
        """The area under the ROC curve."""
        return float(auc(self.false_positive_rate, self.recall))


def curves(score: ArrayLike, single: ArrayLike) -> Curves:
    """Returns the curves for these scores, which are greater for a likelier single. `single` is the truth."""
    truth = np.asarray(single, dtype=bool)
    if truth.all() or not truth.any():
        raise ValueError("ROC and purity curves need both singles and others")
    false_positive_rate, recall, threshold = roc_curve(truth, score, drop_intermediate=False)
    found = np.rint(recall * truth.sum())
    selected = (found + np.rint(false_positive_rate * (~truth).sum())).astype(np.int64)
    precision = np.divide(found, selected, out=np.ones_like(found), where=selected > 0)
    return Curves(threshold, selected, false_positive_rate, recall, precision)
