"""Input past these limits is refused. docs/formats.md lists them for users."""

MAX_FILE_BYTES = 8 << 30
MAX_PROTOBUF_BYTES = (2 << 30) - 1  # The wire format's own limit.
MAX_DECOMPRESSED_BYTES = 2 << 30
MAX_EXPANSION = 200  # Graphs compress up to about 30 times, and gzip bombs 1,000 times.
ANY_EXPANSION_BYTES = 64 << 20  # Up to this size, gzip may expand by any factor.
MAX_TEXT_BYTES = 512 << 20
MAX_NESTING = 100  # Messages inside messages; protobuf's binary parser has the same limit.
MAX_TENSOR_BYTES = 2 << 30  # A few bytes of file can declare a constant of any size.
MAX_GROWTH = 1 << 20  # The bytes that all folds together may add to a model, by default.
MAX_NODES = 10_000_000
MAX_NEW_EDGES = 20_000_000
MAX_PIPELINE_CHARACTERS = 1_000_000
