"""The lists that all subgraphs of a saved model index into."""

import copy

from graphlab.backends.tflite.document import Document, Extent
from graphlab.backends.tflite.ops import builtin_codes
from graphlab.backends.tflite.schema import Table, items, schema
from graphlab.core.types import Array

_LAST_SHORT_CODE = 127  # Old runtimes read the code from a field of one byte.


class Pools:
    """Buffers and operator codes get the file's indices, or later ones, until `compact`."""

    def __init__(self, document: Document, subgraphs: dict[int, int]) -> None:
        self.document = document
        self.subgraphs = subgraphs  # The new index of each function row.
        self._codes = items(document.model.operatorCodes)
        self._new_codes: dict[tuple[str, int], int] = {}
        self._new_data: list[Array] = []

    def new_buffer(self, data: Array) -> int:
        self._new_data.append(data)
        return len(self.document.buffers) + len(self._new_data) - 1

    def new_code(self, op: str, version: int = 1) -> int:
        if (op, version) not in self._new_codes:
            is_builtin = op in builtin_codes()
            number = builtin_codes()[op if is_builtin else "CUSTOM"]
            code = schema().OperatorCodeT(
                deprecatedBuiltinCode=min(number, _LAST_SHORT_CODE),
                builtinCode=number,
                version=version,
                customCode=None if is_builtin else op.removeprefix("CUSTOM:").encode(),
            )
            self._new_codes[op, version] = len(self._codes)
            self._codes.append(code)
        return self._new_codes[op, version]

    def compact(self, model: Table) -> list[tuple[Array, bool]]:
        """Renumber what the model uses. Returns each buffer's bytes, and if they go outside."""
        document = self.document
        operators = [operator for subgraph in model.subgraphs for operator in subgraph.operators]
        used = sorted({operator.opcodeIndex for operator in operators})
        model.operatorCodes = [self._codes[index] for index in used]
        new_index = {old: new for new, old in enumerate(used)}
        for operator in operators:
            operator.opcodeIndex = new_index[operator.opcodeIndex]

        tensors = [tensor for subgraph in model.subgraphs for tensor in subgraph.tensors]
        if model.externalBuffers is not None:
            external = {tensor.externalBuffer for tensor in tensors}
            model.externalBuffers = [each for each in model.externalBuffers if each.id in external]

        buffers = [(document.read(Extent()), False)]
        index_of: dict[Extent | int, int] = {Extent(): 0}

        def renumber(old: int) -> int:
            added = old - len(document.buffers)
            key = document.buffers[old] if added < 0 else added
            if key not in index_of:
                index_of[key] = len(buffers)
                buffers.append(
                    (document.read(key), key.outside)
                    if isinstance(key, Extent)
                    else (self._new_data[key], False)
                )
            return index_of[key]

        if model.metadata is not None:
            model.metadata = list(map(copy.copy, model.metadata))
        for user in tensors + items(model.metadata):
            user.buffer = renumber(user.buffer)
        if model.metadataBuffer is not None:
            model.metadataBuffer = list(map(renumber, items(model.metadataBuffer)))
        return buffers
