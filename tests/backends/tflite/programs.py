"""Small models with state, subgraphs and signatures. Each function returns a `File`."""

from tests.backends.tflite.models import File, schema


def chain(*ops, signature=None):
    """x, then each op on the last one's output, which has the op's name in lower case."""
    file = File()
    tensor = file.main.input("x")
    for op in ops:
        tensor = file.main.op(op, [tensor], op.lower())
    file.main.returns(tensor, signature=signature)
    return file


def split():
    """y = -left + right, where both halves come from one SPLIT of abs(x)."""
    file = File()
    main = file.main
    size = main.op("ABS", [main.input("x", (4,))], main.tensor("size", (4,)))
    axis = main.weight("axis", 0, "int32")
    left, right = main.op("SPLIT", [axis, size], ["left", "right"], schema.SplitOptionsT(2))
    main.returns(main.op("ADD", [main.op("NEG", [left], "negated"), right], "y"))
    return file


def accumulators():
    """Two variables that start at 5 and add x on each call. Outputs are their values before."""
    file = File()
    main, init = file.main, file.subgraph("init")
    main.op("CALL_ONCE", [], None, schema.CallOnceOptionsT(init.index))
    x, outputs = main.input("x"), []
    for name in "ab":
        init.op("ASSIGN_VARIABLE", [init.handle(name), init.weight(f"{name}_start", [5, 5])])
        handle = main.handle(name)
        outputs.append(main.op("READ_VARIABLE", [handle], name))
        main.op("ASSIGN_VARIABLE", [handle, main.op("ADD", [outputs[-1], x], f"next_{name}")])
    main.returns(*outputs)
    return file


def branches(flag=None):
    """y = square(x) if the flag else -x. An unused subgraph comes first, so indices move."""
    file = File()
    main, bodies = file.main, []
    for name, op in (("unused", "SIN"), ("then", "SQUARE"), ("else", "NEG")):
        body = file.subgraph(name)
        bodies.append(body.returns(body.op(op, [body.input("in")], "out")).index)
    x = main.input("x")
    condition = main.input("p", (), "bool") if flag is None else main.weight("p", flag, "bool")
    main.returns(main.op("IF", [condition, x], "y", schema.IfOptionsT(*bodies[1:])))
    return file


def loop():
    """Doubles x three times. The body also computes a COS that nothing reads."""
    file = File()
    main, test, body = file.main, file.subgraph("test"), file.subgraph("body")
    count, _ = test.input("i", (), "int32"), test.input("v")
    limit = test.weight("limit", 3, "int32")
    test.returns(test.op("LESS", [count, limit], test.tensor("more", (), "bool")))
    count, value = body.input("i", (), "int32"), body.input("v")
    body.op("COS", [value], "unread")
    one = body.weight("one", 1, "int32")
    count = body.op("ADD", [count, one], body.tensor("next", (), "int32"))
    body.returns(count, body.op("ADD", [value, value], "doubled"))
    inputs = [main.weight("zero", 0, "int32"), main.input("x")]
    outputs = [main.tensor("count", (), "int32"), "y"]
    main.returns(main.op("WHILE", inputs, outputs, schema.WhileOptionsT(test.index, body.index))[1])
    return file


def shared_variable():
    """The signature `read` reads a variable that only the signature `put` writes."""
    file = File()
    put, get = file.main, file.subgraph("get")
    x = put.input("x")
    put.op("ASSIGN_VARIABLE", [put.handle("v"), x])
    put.returns(put.op("NEG", [x], "echo"), signature="put")
    stored = get.op("READ_VARIABLE", [get.handle("v")], "stored")
    get.returns(get.op("MUL", [stored, get.input("scale")], "scaled"), signature="read")
    return file
