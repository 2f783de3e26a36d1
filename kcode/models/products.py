"""Matrix products at either precision, in the forms that XLA computes fastest."""

import functools

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint

from kcode.models.arithmetic import is_one_cpu
from kcode.models.target import platform

_FEW_ROWS = 64  # Up to here, a CPU spends longer rearranging the weights than multiplying.


def product(equation: str, a: jax.Array, b: jax.Array, dtype: str) -> jax.Array:
    """An einsum of stacked matrices that rounds its operands to `dtype` and sums in float32."""
    return _product(equation, dtype, a.astype("float32"), b.astype("float32"))


def project(x: jax.Array, matrix: jax.Array, dtype: str) -> jax.Array:
    """`x · matrixᵀ`, for one `[outputs, inputs]` matrix or for a stack of them that `x` matches."""
    stack = matrix.shape[:-2]
    flat, axes = x.reshape(*stack, -1, x.shape[-1]), "abc"[: len(stack)]
    rows, is_cpu = flat.shape[-2], platform() == "cpu"
    if is_cpu and rows == 1 and dtype != "float32":  # XLA would first widen the whole matrix.
        y = project(jnp.concatenate([flat, flat], axis=-2), matrix, dtype)[..., :1, :]
    elif is_cpu and 1 < rows <= _FEW_ROWS:
        # XLA repacks the right operand on every call, so in a decoding step the weights and the
        # cache go on the left. The barrier keeps it from folding the transpose back in.
        y = product(f"{axes}oi,{axes}ri->{axes}or", matrix, flat, dtype)
        y = jax.lax.optimization_barrier(y).swapaxes(-1, -2)
    else:
        y = product(f"{axes}ri,{axes}oi->{axes}ro", flat, matrix, dtype)
    return y.reshape(*x.shape[:-1], matrix.shape[-2])


def for_each_row(x: jax.Array, rows: int) -> jax.Array:
    """Broadcasts `[rows or 1, ...]`. A CPU adds up a few rows much faster than it reduces them."""
    is_slow = len(x) == 1 < rows <= _FEW_ROWS and is_one_cpu()
    return _repeated(x, rows) if is_slow else x


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _repeated(x: jax.Array, rows: int) -> jax.Array:
    return jnp.broadcast_to(x, (rows, *x.shape[1:]))


_repeated.defvjp(
    lambda x, rows: (_repeated(x, rows), None),
    lambda rows, _, cotangent: (sum(jnp.split(cotangent, rows)),),
)


# Left to itself, JAX would run the backward products in float32, the type of their cotangent.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _product(equation: str, dtype: str, a: jax.Array, b: jax.Array) -> jax.Array:
    left, right, out = equation.replace("->", ",").split(",")
    if left[-2] in out or left[-2] != right[-2] or not is_one_cpu():
        a, b = a.astype(dtype), b.astype(dtype)
        return jnp.einsum(equation, a, b, preferred_element_type="float32")
    # A sum over the rows of both, such as a weight's gradient. XLA's fast kernels need one operand
    # transposed in memory, and the narrower one costs less.
    if a.shape[-1] > b.shape[-1]:
        a, b, left = b, a, right
    a, b = _laid_out(a.mT).astype(dtype), b.astype(dtype)
    y = _laid_out(jnp.matmul(a, b, preferred_element_type="float32"))
    return y if out[-2] == left[-1] else _laid_out(y.mT)


def _forward(
    equation: str, dtype: str, a: jax.Array, b: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    a, b = a.astype(dtype), b.astype(dtype)
    return _product(equation, dtype, a, b), (a, b)


def _backward(
    equation: str, dtype: str, operands: tuple[jax.Array, jax.Array], cotangent: jax.Array
) -> tuple[jax.Array, jax.Array]:
    a, b = operands
    left, right, out = equation.replace("->", ",").split(",")
    return (
        _product(f"{out},{right}->{left}", dtype, cotangent, b),
        _product(f"{out},{left}->{right}", dtype, cotangent, a),
    )


_product.defvjp(_forward, _backward)


def _laid_out(x: jax.Array) -> jax.Array:
    """Row by row in memory. XLA would fold a transpose into the product beside it."""
    return with_layout_constraint(x, Layout(tuple(range(x.ndim))))
