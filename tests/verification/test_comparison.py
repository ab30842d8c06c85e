"""When two values count as the same."""

import numpy as np
import pytest

from graphlab.verification.comparison import Tolerance, compare

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("expected", "actual", "complaint"),
    [
        ([1.0, NAN, INF], [1.0, NAN, INF], ""),
        ([1.0, 0.0], [1.0, 1e-7], ""),
        ([1e-9, 2e-9], [2e-9, 1e-9], "differs by up to 1e-09"),
        ([1e9, 1.0, 1.0], [1e9, 1.0, 2.0], "differs by up to 1"),
        ([-1e9, -1e9, -1e9, 0.5], [-1e9, -1e9, -1e9, -0.5], "differs by up to 1"),
        ([-1e5, -1e5 + 1, -1e5 + 2, 1.0], [-1e5 + 1, -1e5, -1e5, 2.0], "differs by up to 2"),
        ([640.0, 480.0, 320.0, 0.01], [640.0, 480.0, 320.0, 0.02], "differs by up to 0.01"),
        ([0.5, 0.4, 0.3, 0.2, 1e-4], [0.5, 0.4, 0.3, 0.2, 1.065e-4], ""),
        ([1.0, 2.0, 3.0, 0.0], [1.0, 2.0, 3.0, 1e-8], ""),
        ([100.0, 1.0, 1.0], [100.009, 1.05, 1.05], "differs by up to 0.05"),
        ([1.0, NAN], [NAN, 1.0], "has NaN in other places"),
        ([INF], [-INF], "differs by up to inf"),
        ([2**62], [2**62 + 1], "differs by up to 1"),
        ([1.0], [[1.0]], "is float64[1, 1] instead of float64[1]"),
        ([1.0], [1], "is int64[1] instead of float64[1]"),
        ([b"a"], [b"b"], "holds other strings"),
    ],
)
def test_values(expected, actual, complaint):
    assert compare(np.array(expected), np.array(actual), Tolerance(1e-4)).complaint == complaint
