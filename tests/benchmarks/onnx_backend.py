"""`simplify` on ONNX's own backend tests: `python -m tests.benchmarks.onnx_backend`.

Each model is tried as it is, and with its inputs as constants, so that it folds.
"""

import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import graphlab as gl
from tests.backends.onnx.models import session


def cases():
    """Yield each test whose inputs and outputs are plain arrays."""
    for kind in ("node", "simple"):
        for case in load_model_tests(kind=kind):
            if case.model is not None:
                model, (inputs, outputs) = case.model, case.data_sets[0]
            else:
                model = onnx.load(Path(case.model_dir, "model.onnx"))
                data = Path(case.model_dir, "test_data_set_0")
                ends = (*model.graph.input, *model.graph.output)
                if not all(end.type.HasField("tensor_type") for end in ends):
                    continue
                inputs, outputs = (
                    [
                        numpy_helper.to_array(onnx.load_tensor(path))
                        for path in sorted(data.glob(f"{side}_*"))
                    ]
                    for side in ("input", "output")
                )
            if all(isinstance(value, np.ndarray | np.generic) for value in (*inputs, *outputs)):
                weights = {weight.name for weight in model.graph.initializer}
                names = [end.name for end in model.graph.input if end.name not in weights]
                yield case, model, dict(zip(names, map(np.asarray, inputs), strict=False)), outputs


def passes(case, model, feeds, expected):
    try:
        for ours, theirs in zip(session(model).run(None, feeds), expected, strict=True):
            assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind)
            if theirs.dtype.kind in "fc":
                np.testing.assert_allclose(ours, theirs, case.rtol, case.atol)
            else:
                np.testing.assert_array_equal(ours, theirs)
    except Exception:
        return False
    return True


def with_constant_inputs(model, feeds):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    copy.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in feeds.items())
    if copy.ir_version >= 4:
        del copy.graph.input[:]
    return copy


def main(step=1):
    """Return how many cases ended in each way, and the names of those that went wrong."""
    counts, wrong = Counter(), []
    with tempfile.TemporaryDirectory() as folder:
        for case, model, feeds, expected in list(cases())[::step]:
            for variant, given in ((model, feeds), (with_constant_inputs(model, feeds), {})):
                if not passes(case, variant, given, expected):
                    counts["ONNX Runtime fails the original"] += 1
                    continue
                try:
                    trace = gl.run(gl.load(variant), "simplify")
                    path = gl.save(trace.model, Path(folder, "m.onnx"))
                    onnx.checker.check_model(path)
                    problem = None if passes(case, path, given, expected) else "other outputs"
                except (gl.GraphlabError, onnx.checker.ValidationError) as error:
                    problem = str(error)[:200]
                counts["wrong" if problem else "as expected"] += 1
                if problem:
                    wrong.append(f"{case.name}{'' if given else ' (constant)'}: {problem}")
    return counts, wrong


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    found, names = main()
    print(*names, dict(found), sep="\n")
    sys.exit(bool(names))
