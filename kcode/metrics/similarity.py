"""How alike two vectors are, in NumPy or JAX: Deep Code Search's six measures, and `dot`."""

from typing import Any

MEASURES = ("cos", "poly", "sigmoid", "euc", "gesd", "aesd", "dot")

_TINY = 1e-12  # Keeps a zero vector's cosine, and the slope of a zero distance, finite.


def similarity(measure: str, products: Any, left_squares: Any, right_squares: Any) -> Any:
    """Of pairs of vectors, given their dot products and squared lengths, which broadcast."""
    xp = products.__array_namespace__()
    if measure == "cos":
        return products / xp.sqrt(xp.maximum(left_squares * right_squares, _TINY**2))
    if measure == "dot":
        return products
    if measure == "poly":
        return (products / 2 + 1) ** 2
    if measure == "sigmoid":
        return xp.tanh(products + 1)
    near = 1 / (1 + xp.sqrt(xp.maximum(left_squares + right_squares - 2 * products, _TINY)))
    if measure == "euc":
        return near
    logistic = (1 + xp.tanh((products + 1) / 2)) / 2
    return near * logistic if measure == "gesd" else (near + logistic) / 2


def similarities(measure: str, left: Any, right: Any) -> Any:
    """`[m, n]`, of each of `left: [m, width]` to each of `right: [n, width]`.

    >>> import numpy as np
    >>> similarities("poly", np.array([[1.0, 0.0]]), np.array([[0.6, 0.8]])).round(6).tolist()
    [[1.69]]
    """
    squares = (left * left).sum(axis=1)[:, None], (right * right).sum(axis=1)
    return similarity(measure, left @ right.T, *squares)
