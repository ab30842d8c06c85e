"""A narrow dtype is never taken for the wider one that an older onnx decodes it to."""

import pytest
from onnx import TensorProto

from graphlab.backends.onnx import values


def test_each_dtype_has_a_name_of_its_own():
    assert len(values.DTYPE_CODES) == len(values.DTYPE_NAMES)
    assert values.DTYPE_CODES["float32"] == TensorProto.FLOAT


@pytest.mark.parametrize(
    ("code", "name", "size"),
    [
        (TensorProto.BFLOAT16, "bfloat16", 8),
        (TensorProto.FLOAT8E5M2, "float8_e5m2", 4),
        (TensorProto.FLOAT4E2M1, "float4_e2m1fn", 2),
        (TensorProto.INT4, "int4", 2),
    ],
)
def test_a_narrow_weight_is_decoded_as_what_it_is_or_not_at_all(code, name, size):
    weight = TensorProto(data_type=code, dims=[4], raw_data=bytes(size))
    assert (values.DTYPE_NAMES[code], values.stored_bytes(weight)) == (name, size)
    if (decoded := values.decode_tensor(weight)) is None:
        with pytest.raises(values.PassError, match=r"needs onnx 1\.19"):
            values.with_value(weight, 1)
    else:
        assert decoded.dtype.name == name
        assert values.with_value(weight, 1).data_type == code
