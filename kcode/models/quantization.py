"""Frozen matrices in fewer bits: bfloat16, `int8`, or QLoRA's `nf4` (arXiv 2305.14314).

The last two give each group of a row's weights a float32 scale, its largest magnitude. `int8` has
255 even steps within that, and `nf4` 16 quantiles of a normal distribution, two codes to a byte.
"""

import functools
import math
import statistics

import jax
import jax.numpy as jnp
import numpy as np

from kcode.errors import InputError
from kcode.models.products import product, project
from kcode.models.target import platform

CODES = {"int8": "int8", "nf4": "uint8"}  # The types that hold them.
_GROUP = 64
_OUTERMOST = 1 - (1 / 32 + 1 / 30) / 2  # The quantile that stands for a group's largest weight.


def _normal_levels() -> np.ndarray:
    quantile = statistics.NormalDist().inv_cdf
    below, above = ([*map(quantile, np.linspace(0.5, _OUTERMOST, n))] for n in (8, 9))
    return np.array([*np.negative(below[:0:-1]), *above], np.float32) / np.float32(above[-1])


NF4_LEVELS = _normal_levels()


def shapes(kind: str, rows: int, columns: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Those of a matrix's codes and of its scales."""
    if kind == "nf4" and columns % 2:
        raise InputError(f"A matrix has {columns} columns, and nf4 needs an even number; use int8.")
    return (rows, columns // (1 + (kind == "nf4"))), (rows, columns // math.gcd(columns, _GROUP))


@functools.partial(jax.jit, static_argnums=1)
def quantized(matrix: jax.Array, kind: str) -> tuple[jax.Array, jax.Array]:
    """The nearest codes, and their scales."""
    groups = matrix.astype("float32").reshape(*shapes(kind, *matrix.shape)[1], -1)
    scales = jnp.abs(groups).max(axis=-1)
    units = (groups / jnp.where(scales, scales, 1)[..., None]).reshape(matrix.shape)
    if kind == "int8":
        return jnp.round(127 * units).astype("int8"), scales
    edges = (NF4_LEVELS[1:] + NF4_LEVELS[:-1]) / 2
    codes = jnp.asarray(sum((units > edge).astype("uint8") for edge in edges))
    return codes[:, ::2] | codes[:, 1::2] << 4, scales


def restored(stored: jax.Array, scales: jax.Array | None) -> jax.Array:
    """The float32 matrix that is stored so. Only codes have scales."""
    if scales is None:
        return stored.astype("float32")
    if stored.dtype == "int8":
        units = stored / np.float32(127)
    else:
        codes = (stored[..., None] >> np.array([0, 4], np.uint8)) & 15
        units = jnp.take(NF4_LEVELS, codes.astype("int32"), mode="clip")
    return (units.reshape(*scales.shape, -1) * scales[..., None]).reshape(len(stored), -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def project_frozen(
    x: jax.Array, stored: jax.Array, scales: jax.Array | None, transposed: bool, dtype: str
) -> jax.Array:
    """`project`, with a matrix that is restored for this product alone, and has no gradient."""
    return project(*_with_matrix(x, stored, scales, transposed), dtype)


def _with_matrix(
    x: jax.Array, stored: jax.Array, scales: jax.Array | None, transposed: bool
) -> tuple[jax.Array, jax.Array]:
    # Or XLA could restore every layer's at once, and keep them for the backward pass.
    x, stored = jax.lax.optimization_barrier((x, stored))
    matrix = restored(stored, scales)
    if platform() == "cpu":  # Its scheduler does not see barriers.
        matrix += 0 * x[(0,) * x.ndim]
    return x, matrix.T if transposed else matrix


def _backward(
    transposed: bool, dtype: str, kept: tuple[jax.Array, jax.Array | None], cotangent: jax.Array
) -> tuple[jax.Array, None, None]:
    cotangent, matrix = _with_matrix(cotangent, *kept, transposed)
    rows = product("ro,oi->ri", cotangent.reshape(-1, len(matrix)), matrix, dtype)
    return rows.reshape(*cotangent.shape[:-1], -1), None, None


project_frozen.defvjp(
    lambda x, stored, scales, *form: (project_frozen(x, stored, scales, *form), (stored, scales)),
    _backward,
)
