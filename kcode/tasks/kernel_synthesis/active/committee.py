"""Query by committee: 18 learners vote, and the point on which they most disagree is asked about.

The votes are a pure function of the examples and the seed, so no member is ever stored.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import entropy
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from kcode.tasks.kernel_synthesis.active.task import Example, Point, inputs_of

# Each member's kind and its arguments in scikit-learn. That library has neither LayerNorm nor
# dropout, so the nets differ by their L2 penalty instead.
MEMBERS: tuple[tuple[str, dict[str, Any]], ...] = (
    *(("net", {"hidden_layer_sizes": (256,), "alpha": alpha}) for alpha in (0.0, 0.01, 0.15)),
    ("net", {"hidden_layer_sizes": (256, 512), "alpha": 0.15}),
    *(("k-means", {"n_clusters": k, "tol": tol}) for k in (2, 8, 16) for tol in (1e-4, 1e-2)),
    *(
        ("k-NN", {"n_neighbors": k, "weights": weights})
        for k in (1, 2, 5, 10)
        for weights in ("uniform", "distance")
    ),
)
_NET_PASSES = 50


def votes(
    examples: Sequence[Example], points: Sequence[Point], random: np.random.Generator
) -> np.ndarray:
    """`[members, points]` labels, from members fitted on all the examples."""
    # F1 spans nine orders of magnitude and F2 one, so distances are between scaled logarithms.
    known, asked = np.log1p(inputs_of(examples)), np.log1p(inputs_of(points))
    scaler = StandardScaler().fit(known)
    known, asked = scaler.transform(known), scaler.transform(asked)
    labels = np.array([example.label for example in examples])
    # One thread is quicker on so few rows, and adds in the same order every time.
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore", ConvergenceWarning)
        chances = [_chance_of_gpu(*member, known, labels, asked, random) for member in MEMBERS]
    return (random.random((len(MEMBERS), len(points))) < chances).astype(int)


def vote_entropy(cast: np.ndarray) -> np.ndarray:
    """`[points]` of -sum(p ln p), where p is the share of `[members, points]` with each label.

    >>> vote_entropy(np.array([[0, 0, 1], [0, 1, 1], [0, 0, 1], [0, 1, 0]])).round(3).tolist()
    [0.0, 0.693, 0.562]
    """
    share = cast.mean(axis=0)
    return entropy([share, 1 - share])


def _chance_of_gpu(
    kind: str,
    arguments: dict[str, Any],
    known: np.ndarray,
    labels: np.ndarray,
    asked: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """`[points]`, given `known` as `[examples, 4]` and `asked` as `[points, 4]`."""
    seed = int(random.integers(2**32))
    if kind == "net":
        batch = min(32, len(known))
        net = MLPClassifier(**arguments, batch_size=batch, max_iter=_NET_PASSES, random_state=seed)
        return net.fit(known, labels).predict(asked)
    if len(np.unique(known, axis=0)) < arguments["n_neighbors" if kind == "k-NN" else "n_clusters"]:
        return np.full(len(asked), 0.5)  # Too few examples to fit it, so it votes at random.
    if kind == "k-NN":
        return KNeighborsRegressor(**arguments).fit(known, labels).predict(asked) >= 0.5
    means = KMeans(**arguments, random_state=seed).fit(known)
    sizes = np.bincount(means.labels_, minlength=means.n_clusters)
    shares = np.bincount(means.labels_, labels, means.n_clusters) / np.maximum(sizes, 1)
    return shares[means.predict(asked)]
