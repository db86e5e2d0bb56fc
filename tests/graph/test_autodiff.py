import numpy as np
import pytest

from trivet.errors import SettingError, ShapeError
from trivet.graph import Input, Origin, Variable, evaluate, grad, gradients, ops, originating, tracing

X = np.array([0.5, -1.25, 2.0])


def test_grad_of_arrays_gives_arrays_in_their_precision():
    slope = grad(lambda x: ops.sin(x).sum())
    np.testing.assert_allclose(slope(X), np.cos(X), rtol=1e-14, strict=True)
    for given in X.astype(np.float32), X.tolist():
        np.testing.assert_allclose(slope(given), np.cos(X, dtype=np.float32), rtol=1e-6, strict=True)


def test_grad_of_python_numbers():
    assert grad(lambda x: x**3)(2) == grad(lambda x: x**3)(2.0) == 12


def test_argnums_and_keywords():
    def function(a, b, unused, *, factor):
        return (a * b).sum() * factor

    db, da, dunused = grad(function, (1, 0, 2))(X, X + 1, X, factor=2)
    np.testing.assert_array_equal([db, da, dunused], [2 * X, 2 * (X + 1), 0 * X])


def test_higher_derivatives():
    assert grad(grad(grad(lambda x: x**5)))(2.0) == 240


def test_an_inner_derivative_treats_a_captured_tensor_as_constant():
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(3.0) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_grad_of_traced_tensors_gives_tensors(dtype):
    x = Input((3,), dtype)
    with tracing():
        slope = grad(lambda x: (x * x / 4).sum())(x)
    np.testing.assert_array_equal(evaluate([slope], {x: np.array([1, 2, 3])})[0], [0.5, 1, 1.5])


def test_grad_through_a_captured_variable():
    weight = Variable([1.0, 2.0, 3.0])
    np.testing.assert_array_equal(grad(lambda x: x @ (weight * 2))(X), [2, 4, 6])


def test_gradients_are_none_without_a_path():
    x, other, labels = Input((3,)), Input((3,)), Input((3,), int)
    assert gradients((x * labels).sum(), [other, labels]) == [None, None]
    assert gradients(ops.stop_gradient(x).sum(), [x]) == [None]


def test_a_deep_graph_needs_no_recursion():
    def chain(x):
        for _ in range(3000):
            x = -x
        return x

    assert grad(chain)(1.0) == 1


def test_backward_nodes_belong_to_their_block():
    x = Input((3,))
    with originating("body.0"):
        y = ops.exp(x)
    assert y.origin == Origin("body.0", "forward")
    assert gradients(y.sum(), [x])[0].origin == Origin("body.0", "backward")


def test_errors():
    with pytest.raises(ShapeError, match=r"one float to start from, got float64 of shape \(3,\).*\.sum\(\)"):
        grad(lambda x: x * 2)(X)
    with pytest.raises(SettingError, match="argnums is 1, but the call has 1 positional"):
        grad(lambda x: x, 1)(1.0)
    with pytest.raises(ShapeError, match=r"float32 \(2,\) does not fit float32 \(3,\)"):
        gradients(Input((3,)), [], Input((2,)))
    slope = grad(lambda x: (ops.max_pool(x, 2) ** 2).sum())
    with pytest.raises(ShapeError, match="MaxPoolGrad has no gradient"):
        grad(lambda x: slope(x).sum())(np.ones((1, 1, 4)))
