"""What passes may know about a node beside its meaning: state, control flow, and handing on."""

from enum import IntEnum, IntFlag, auto


class Kind(IntEnum):
    """What a row stands for. Only OP rows are counted as nodes."""

    OP = 0
    INPUT = 1  # A model input, in formats where that is not an op.
    WEIGHT = 2
    ARGUMENT = 3
    RESULT = 4  # Reads one output of a function or of the model.
    FUNCTION = 5  # Stands for a whole body: its callers depend on it.
    MISSING = 6  # Named as an input, but not in the file.


class Trait(IntFlag):
    # Values
    IDENTITY = auto()  # Output 0 is input 0.
    IDENTITY_N = auto()  # Output i is input i, once all inputs are there.
    STOP_GRADIENT = auto()  # An identity that only differentiation can tell from one.
    SUM = auto()  # Adds its inputs, so an identity when it has one.
    NO_OP = auto()
    CONSTANT = auto()
    PLACEHOLDER = auto()
    OPTIONAL_INPUT = auto()  # Hands on a default unless it is fed.
    COMMUTATIVE = auto()
    DROPOUT = auto()  # Output 0 is input 0, unless it has an input 2 that is true.

    # State
    STATEFUL = auto()  # Not a pure function of its inputs: never merged or dropped as unread.
    EFFECT = auto()  # Something other than its consumers can tell that it ran.
    VARIABLE = auto()
    VARIABLE_READ = auto()  # Stateful, but pointless if nothing uses its value.
    REF_OUTPUT = auto()  # Hands on a mutable buffer, not a value.
    TAKES_REF = auto()
    CONFIGURED_STATE = auto()  # Hands out a handle to state, though it has inputs: its settings.
    INITIALIZER = auto()  # Fills the table that input 0 names.
    IN_PLACE = auto()  # Overwrites an input's buffer.
    NEVER_FOLDED = auto()  # Pure by its format, but it draws numbers, reports or needs a library.
    UNKNOWN = auto()  # The format does not know the op, nor how many outputs it has.

    # Control flow and transfers
    SWITCH = auto()
    MERGE = auto()
    ENTER = auto()
    EXIT = auto()
    NEXT_ITERATION = auto()
    CONTROL_TRIGGER = auto()  # Runs even if its inputs are dead.
    SEND = auto()
    RECEIVE = auto()

    # Functions
    CALL = auto()  # Runs one function on its inputs.
    FUNCTION_OP = auto()  # A call whose op is the function's own name.
    BRANCH = auto()  # Input 0 selects a function, which runs on the other inputs.
    LOOP = auto()  # Its functions take its inputs, and the body's results become its outputs.
    LOWERED = auto()  # A branch or loop whose body the runtime splices into the graph around it.
    NO_INLINE = auto()  # On a call or on a function's row.
    NESTED = auto()  # On a function's row: it may capture values, and belongs to its one caller.

    # Debugging
    DEBUG_SINK = auto()  # Asserts or prints, and has no output.
    DEBUG_TAP = auto()  # Checks or prints, and hands on input 0.
    ASSERTION = auto()  # Running it twice on the same inputs tells nothing new.

    # Input pipelines. Input 0 is the dataset, and input 1 the count.
    TAKE = auto()
    SKIP = auto()
    REPEAT = auto()
    SHARD = auto()
    MAP = auto()
    PARALLEL_MAP = auto()

    # Facts about one node, not about its op
    PINNED = auto()  # The file asks for it to stay.
    MUST_RUN = auto()  # Part of its function's contract: a boundary row or a side effect.
    CONTROL_OUTPUT = auto()  # Waiting for a caller of its function waits for it.
    CUSTOM_GRADIENT = auto()  # The file gives it a gradient other than its op's.
    NAMED_OUTPUT = auto()  # A result that lends its name to the tensor it reads.
    DUPLICATE_NAME = auto()
    RETYPED = auto()  # A rewrite came before it, so the file's types for it may no longer hold.


OF_THE_NODE = (
    Trait.PINNED
    | Trait.MUST_RUN
    | Trait.CONTROL_OUTPUT
    | Trait.NAMED_OUTPUT
    | Trait.DUPLICATE_NAME
    | Trait.RETYPED
)
CHANGES_FRAME = Trait.ENTER | Trait.EXIT | Trait.NEXT_ITERATION
CONTROL_FLOW = CHANGES_FRAME | Trait.SWITCH | Trait.MERGE | Trait.CONTROL_TRIGGER
RUNS_FUNCTIONS = Trait.CALL | Trait.BRANCH | Trait.LOOP
UNKNOWN_OP = Trait.UNKNOWN | Trait.STATEFUL | Trait.EFFECT
