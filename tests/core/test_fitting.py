import pytest

from graphlab.core.types import TensorType, fit
from graphlab.support.errors import UsageError

QUANTIZED = ["qint8", "quint8", "qint16", "quint16", "qint32"]


@pytest.mark.parametrize("dtype", QUANTIZED)
def test_a_quantized_tensor_takes_the_integers_that_store_it(dtype):
    array = fit("x", 3, TensorType(dtype, (2,)))
    assert (array.tolist(), array.dtype.name) == ([3, 3], dtype[1:])


@pytest.mark.parametrize("dtype", QUANTIZED)
@pytest.mark.parametrize("value", [1 << 31, 1.5])
def test_a_quantized_tensor_refuses_a_value_that_would_wrap_or_round(dtype, value):
    with pytest.raises(UsageError, match="cannot hold"):
        fit("x", value, TensorType(dtype, (2,)))


@pytest.mark.parametrize("value", [1e300, 1 + 2j])
def test_a_float_refuses_a_value_that_would_overflow_or_lose_a_part(value):
    with pytest.raises(UsageError, match="cannot hold"):
        fit("x", value, TensorType("float32", ()))
    assert fit("x", float("inf"), TensorType("float32", ())) == float("inf")
