"""Make the TensorFlow sample graphs: `python datasets/make_tensorflow.py [FOLDER]`.

Every sample is built by TensorFlow itself from fixed seeds. FOLDER defaults to this script's own.
A rerun gives the same computations and weights, but not always the same bytes: TensorFlow and
Keras write some sets in no fixed order.
"""

import argparse
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

v1 = tf.compat.v1

SEED = 7
FEATURES = 16
CLASSES = 4
IMAGE_SHAPE = (12, 12, 1)
BATCH = 32
TRAINING_STEPS = 30
MOMENTUM = 0.9


# Layers, as TensorFlow 1 built them.


@contextmanager
def tf1_graph() -> Iterator[tf.Graph]:
    """A seeded default graph with ref variables and Switch/Merge control flow."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            v1.set_random_seed(SEED)
            v1.get_variable_scope().set_use_resource(False)
            yield graph
    finally:
        v1.enable_control_flow_v2()


def variable(
    name: str, shape: Sequence[int], fill: float | None = None, *, trainable: bool = True
) -> tf.Variable:
    """A variable of the current scope, random unless `fill` is given."""
    initializer = None if fill is None else v1.constant_initializer(fill)
    return v1.get_variable(name, shape, initializer=initializer, trainable=trainable)


def dense(x: tf.Tensor, units: int, name: str) -> tf.Tensor:
    with v1.variable_scope(name):
        kernel = variable("kernel", [x.shape[-1], units])
        return tf.nn.bias_add(tf.matmul(x, kernel), variable("bias", [units], 0.0))


def conv_and_pool(x: tf.Tensor, filters: int, name: str) -> tf.Tensor:
    with v1.variable_scope(name):
        x = tf.nn.conv2d(x, variable("kernel", [3, 3, x.shape[-1], filters]), 1, "SAME")
        x = tf.nn.relu(tf.nn.bias_add(x, variable("bias", [filters], 0.0)))
        return tf.nn.max_pool2d(x, 2, 2, "VALID")


def batch_norm(x: tf.Tensor, training: tf.Tensor) -> tf.Tensor:
    with v1.variable_scope("batch_norm"):
        shape = [x.shape[-1]]
        gamma, beta = variable("gamma", shape, 1.0), variable("beta", shape, 0.0)
        averages = [
            variable("moving_mean", shape, 0.0, trainable=False),
            variable("moving_variance", shape, 1.0, trainable=False),
        ]
        moments = tf.nn.moments(x, axes=[0])
        mean, variance = tf.cond(
            training, lambda: list(moments), lambda: [tf.identity(each) for each in averages]
        )
        for average, value in zip(averages, (mean, variance), strict=True):
            update = v1.assign_sub(average, (average - value) * (1 - MOMENTUM), name="update")
            v1.add_to_collection(v1.GraphKeys.UPDATE_OPS, update)
        return tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-3)


def dropout(x: tf.Tensor, training: tf.Tensor) -> tf.Tensor:
    with tf.name_scope("dropout"):
        return tf.cond(training, lambda: tf.nn.dropout(x, 0.25), lambda: tf.identity(x))


def conv_net(images: tf.Tensor) -> tf.Tensor:
    x = conv_and_pool(conv_and_pool(images, 4, "conv1"), 8, "conv2")
    x = tf.reshape(x, [-1, x.shape[1:].num_elements()], name="flatten")
    return dense(tf.nn.relu(dense(x, 16, "hidden")), CLASSES, "logits")


def dropout_net(x: tf.Tensor, training: tf.Tensor, resource_block: int | None = None) -> tf.Tensor:
    """Logits from three blocks, of which number `resource_block` has resource variables."""
    for block, units in enumerate((32, 24, 16), start=1):
        with v1.variable_scope(f"block{block}", use_resource=block == resource_block):
            x = dropout(tf.nn.relu(batch_norm(dense(x, units, "dense"), training)), training)
    return dense(x, CLASSES, "logits")


# Inputs, training and files.


def batch_input(name: str, *shape: int, dtype: tf.DType = tf.float32) -> tf.Tensor:
    return v1.placeholder(dtype, [None, *shape], name=name)


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    with tf.name_scope("cross_entropy"):
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    return tf.reduce_mean(losses, name="loss")


def minimize(optimizer: tf.compat.v1.train.Optimizer, loss: tf.Tensor) -> None:
    """Add `train_op`, which also counts steps and updates the moving averages."""
    step = v1.train.get_or_create_global_step()
    gradients = optimizer.compute_gradients(loss)
    with tf.control_dependencies(v1.get_collection(v1.GraphKeys.UPDATE_OPS)):
        optimizer.apply_gradients(gradients, step, name="train_op")


def add_initializer() -> tf.Operation:
    init = v1.global_variables_initializer()
    v1.add_to_collection(v1.GraphKeys.INIT_OP, init)
    return init


def examples() -> tuple[np.ndarray, np.ndarray]:
    """Off-centre features, so that moving averages move, and labels that can be learnt."""
    x = np.random.default_rng(SEED).normal(0.5, 2.0, (BATCH, FEATURES)).astype(np.float32)
    return x, x[:, :CLASSES].argmax(axis=1)


@contextmanager
def trained_session() -> Iterator[tf.compat.v1.Session]:
    """A session of the default graph after a few runs of its `train_op`."""
    x, labels = examples()
    with v1.Session() as session:
        session.run(add_initializer())
        for _ in range(TRAINING_STEPS):
            session.run("train_op", {"x:0": x, "labels:0": labels, "training:0": True})
        yield session


def write_proto(path: Path, proto: Any) -> None:
    path.write_bytes(proto.SerializeToString(deterministic=True))


# The samples.


def queue_training(path: Path) -> None:
    """A conv net trained from queues of synthetic images, with summaries and a saver."""
    with tf1_graph():
        with tf.name_scope("input"):
            index = v1.train.range_input_producer(1000, name="example_ids").dequeue()
            label = index % CLASSES
            image = tf.random.normal(IMAGE_SHAPE, mean=tf.cast(label, tf.float32))
            images, labels = v1.train.shuffle_batch(
                [image, label],
                BATCH,
                capacity=8 * BATCH,
                min_after_dequeue=2 * BATCH,
                num_threads=2,
                allow_smaller_final_batch=True,
            )
        logits = conv_net(images)
        tf.nn.softmax(logits, name="probabilities")
        loss = cross_entropy(logits, labels)
        minimize(v1.train.MomentumOptimizer(0.01, MOMENTUM), loss)
        with tf.name_scope("summaries"):
            v1.summary.scalar("loss", loss)
            for weights in v1.trainable_variables():
                v1.summary.histogram(weights.op.name, weights)
            v1.add_to_collection(v1.GraphKeys.SUMMARY_OP, v1.summary.merge_all())
        add_initializer()
        write_proto(path, v1.train.Saver().export_meta_graph())


def two_towers(path: Path) -> None:
    """Half a batch on each of two GPUs, with variables and averaged gradients on the CPU."""

    def on_cpu(getter: Callable[..., tf.Variable], *args: Any, **kwargs: Any) -> tf.Variable:
        with tf.device("/cpu:0"):
            return getter(*args, **kwargs)

    with tf1_graph() as graph, tf.device("/cpu:0"):
        images = tf.split(batch_input("x", *IMAGE_SHAPE), 2, name="split_x")
        labels = tf.split(batch_input("labels", dtype=tf.int32), 2, name="split_labels")
        optimizer = v1.train.MomentumOptimizer(0.01, MOMENTUM)
        losses, gradients = [], []
        with v1.variable_scope(v1.get_variable_scope(), reuse=v1.AUTO_REUSE, custom_getter=on_cpu):
            for tower in range(2):
                with tf.device(f"/gpu:{tower}"), tf.name_scope(f"tower_{tower}"):
                    losses.append(cross_entropy(conv_net(images[tower]), labels[tower]))
                    gradients.append(tf.gradients(losses[-1], v1.trainable_variables()))
        with tf.name_scope("average_gradients"):
            averages = [tf.add_n(each) / 2 for each in zip(*gradients, strict=True)]
        tf.reduce_mean(losses, name="loss")
        step = v1.train.get_or_create_global_step()
        updates = zip(averages, v1.trainable_variables(), strict=True)
        optimizer.apply_gradients(updates, step, name="train_op")
        add_initializer()
        meta_graph = v1.train.export_meta_graph(graph=graph)

    # TensorFlow now normalises device names, but older files hold both spellings.
    for node in meta_graph.graph_def.node:
        node.device = node.device.replace("/device:GPU:0", "/gpu:0")
        node.device = node.device.replace("/device:CPU:0", "/cpu:0")
    write_proto(path, meta_graph)


def parameter_servers(path: Path) -> None:
    """One worker that trains variables spread over two parameter servers."""
    placement = v1.train.replica_device_setter(ps_tasks=2, worker_device="/job:worker/task:0")
    with tf1_graph(), v1.device(placement):
        x = batch_input("x", FEATURES)
        for layer, units in enumerate((64, 32), start=1):
            x = tf.nn.relu(dense(x, units, f"hidden{layer}"))
        logits = dense(x, CLASSES, "logits")
        tf.nn.softmax(logits, name="probabilities")
        loss = cross_entropy(logits, batch_input("labels", dtype=tf.int32))
        minimize(v1.train.AdagradOptimizer(0.05), loss)
        add_initializer()
        write_proto(path, v1.train.export_meta_graph())


def frozen_dropout(path: Path) -> None:
    """A frozen net that still has its training flag, debug ops and some device strings."""
    with tf1_graph() as graph:
        x, training = batch_input("x", FEATURES), v1.placeholder(tf.bool, [], name="training")
        with tf.name_scope("check_input"):
            not_empty = tf.debugging.Assert(tf.shape(x)[0] > 0, ["The batch is empty."])
            with tf.control_dependencies([not_empty]):
                x = tf.identity(x)
        logits = tf.debugging.check_numerics(dropout_net(x, training), "The logits are not finite.")
        tf.nn.softmax(logits, name="probabilities")
        loss = cross_entropy(logits, batch_input("labels", dtype=tf.int32))
        minimize(v1.train.AdamOptimizer(0.01), loss)
        with trained_session() as session:
            frozen = v1.graph_util.convert_variables_to_constants(
                session, graph.as_graph_def(), ["probabilities"]
            )

    leftovers = {"block1": "/cpu:0", "block2": "/device:CPU:0"}
    weights = {each.op.name for each in graph.get_collection(v1.GraphKeys.GLOBAL_VARIABLES)}
    for node in frozen.node:
        if node.name in weights:
            node.device = leftovers.get(node.name.partition("/")[0], "")
    write_proto(path, frozen)


def dropout_checkpoint(folder: Path) -> None:
    """A checkpoint of a net with batch norm and dropout, and both kinds of variable."""
    folder.mkdir()
    with tf1_graph():
        x, training = batch_input("x", FEATURES), v1.placeholder(tf.bool, [], name="training")
        logits = dropout_net(x, training, resource_block=3)
        tf.nn.softmax(logits, name="probabilities")
        loss = cross_entropy(logits, batch_input("labels", dtype=tf.int32))
        minimize(v1.train.AdamOptimizer(0.01), loss)
        saver = v1.train.Saver()
        with trained_session() as session:
            # The state file would hold an absolute path.
            prefix = str(folder / "model.ckpt")
            saver.save(session, prefix, write_meta_graph=False, write_state=False)
        write_proto(folder / "model.ckpt.meta", saver.export_meta_graph())


def conv_block(
    x: tf.Tensor, training: tf.Tensor, name: str, filters: int | None, size: int = 3
) -> tf.Tensor:
    """A convolution, depthwise without `filters`, then a fused batch norm and a ReLU."""
    with v1.variable_scope(name):
        kernel = variable("kernel", [size, size, x.shape[-1], filters or 1])
        convolve = tf.nn.conv2d if filters else tf.nn.depthwise_conv2d
        x = convolve(x, kernel, [1, 1, 1, 1], "SAME")
        shape = [x.shape[-1]]
        gamma, beta = variable("gamma", shape, 1.0), variable("beta", shape, 0.0)
        averages = [
            variable("moving_mean", shape, 0.0, trainable=False),
            variable("moving_variance", shape, 1.0, trainable=False),
        ]
        normalized, *moments = tf.cond(
            training,
            lambda: v1.nn.fused_batch_norm(x, gamma, beta),
            lambda: v1.nn.fused_batch_norm(x, gamma, beta, *averages, is_training=False),
        )
        for average, value in zip(averages, moments, strict=True):
            update = v1.assign_sub(average, (average - value) * (1 - MOMENTUM), name="update")
            v1.add_to_collection(v1.GraphKeys.UPDATE_OPS, update)
        return tf.nn.relu(normalized)


def conv_checkpoint(folder: Path) -> None:
    """A checkpoint of a small image classifier, with a batch norm after each convolution."""
    folder.mkdir()
    with tf1_graph():
        images = batch_input("images", 48, 48, 3)
        training = v1.placeholder(tf.bool, [], name="training")
        x = conv_block(images, training, "stem", 16)
        for block, filters in enumerate((24, 32), start=1):
            x = conv_block(x, training, f"block{block}/depthwise", None)
            x = conv_block(x, training, f"block{block}/pointwise", filters, size=1)
        x = tf.nn.avg_pool2d(x, 24, 24, "VALID", name="pool")
        logits = dense(tf.reshape(x, [tf.shape(x)[0], 128], name="flatten"), CLASSES, "logits")
        tf.nn.softmax(logits, name="probabilities")
        loss = cross_entropy(logits, batch_input("labels", dtype=tf.int32))
        minimize(v1.train.GradientDescentOptimizer(0.1), loss)
        saver, random = v1.train.Saver(), np.random.default_rng(SEED)
        pixels = random.random((BATCH, 48, 48, 3), np.float32)
        feeds = {images: pixels, "labels:0": random.integers(CLASSES, size=BATCH), training: True}
        with v1.Session() as session:
            session.run(add_initializer())
            for _ in range(TRAINING_STEPS):
                session.run("train_op", feeds)
            prefix = str(folder / "model.ckpt")
            saver.save(session, prefix, write_meta_graph=False, write_state=False)
        write_proto(folder / "model.ckpt.meta", saver.export_meta_graph())


def while_rnn(path: Path) -> None:
    """An RNN as a while loop over TensorArrays, with the backward loop that trains it."""
    steps, units = 8, 12
    with tf1_graph():
        x = batch_input("x", steps, FEATURES)
        with v1.variable_scope("rnn"):
            kernel = variable("kernel", [FEATURES + units, units])
            bias = variable("bias", [units], 0.0)
            inputs = tf.TensorArray(tf.float32, steps, name="inputs")
            inputs = inputs.unstack(tf.transpose(x, [1, 0, 2]))

            def cell(
                time: tf.Tensor, state: tf.Tensor, states: tf.TensorArray
            ) -> tuple[tf.Tensor, tf.Tensor, tf.TensorArray]:
                state = tf.tanh(tf.matmul(tf.concat([inputs.read(time), state], 1), kernel) + bias)
                return time + 1, state, states.write(time, state)

            zeros = tf.zeros([tf.shape(x)[0], units])
            start = (0, zeros, tf.TensorArray(tf.float32, steps, name="states"))
            _, _, states = tf.while_loop(lambda time, *_: time < steps, cell, start)
            mean_state = tf.reduce_mean(states.stack(), axis=0)
        output = tf.identity(dense(mean_state, CLASSES, "logits"), name="output")
        loss = cross_entropy(output, batch_input("labels", dtype=tf.int32))
        minimize(v1.train.GradientDescentOptimizer(0.1), loss)
        add_initializer()
        write_proto(path, v1.train.export_meta_graph())


def data_pipeline(path: Path) -> None:
    """A finite tf.data pipeline in which five stages do nothing."""
    dataset = (
        tf.data.Dataset.range(20)
        .take(-1)
        .map(lambda x: x * x + 1)
        .skip(0)
        .repeat(1)
        .skip(3)
        .shard(1, 0)
        .map(lambda x: x)
        .batch(4)
    )
    write_proto(path, v1.GraphDef.FromString(dataset._as_serialized_graph().numpy()))


def keras_classifier(folder: Path) -> None:
    """A trained Keras model with batch norm and dropout, exported as a SavedModel."""
    keras.utils.set_random_seed(SEED)
    x = inputs = keras.Input([FEATURES], name="x")
    for block, units in enumerate((32, 16), start=1):
        x = keras.layers.Dense(units, "relu", name=f"dense{block}")(x)
        x = keras.layers.BatchNormalization(momentum=MOMENTUM, name=f"batch_norm{block}")(x)
        x = keras.layers.Dropout(0.25, name=f"dropout{block}")(x)
    probabilities = keras.layers.Dense(CLASSES, "softmax", name="probabilities")(x)
    model = keras.Model(inputs, {"probabilities": probabilities}, name="classifier")
    model.compile(keras.optimizers.Adam(0.01), {"probabilities": "sparse_categorical_crossentropy"})
    features, labels = examples()
    for _ in range(TRAINING_STEPS):
        model.train_on_batch(features, {"probabilities": labels})
    model.export(str(folder), verbose=False)
    # The fingerprint is optional and differs on every export; git keeps no empty folder.
    (folder / "fingerprint.pb").unlink()
    (folder / "assets").rmdir()


def control_gates(path: Path) -> None:
    """Identity and NoOp nodes whose removal would multiply control edges, or save some."""

    def stage(name: str, x: tf.Tensor, width: int, after: Sequence[Any]) -> list[tf.Tensor]:
        # Distinct factors keep the branches from being merged as common subexpressions.
        with tf.name_scope(name):
            factors = [tf.constant((i + 1) / width, name=f"factor_{i}") for i in range(width)]
            with tf.control_dependencies(after):
                return [tf.multiply(x, each, name=f"branch_{i}") for i, each in enumerate(factors)]

    with tf1_graph() as graph:
        x = batch_input("x", 4)
        producers = stage("producers", x, 10, after=[])
        with tf.control_dependencies(producers):
            gate = tf.identity(x, name="gate")
        consumers = stage("consumers", tf.sin(x), 10, after=[gate])

        barrier = tf.group(consumers[:4], name="barrier_4x3")
        first = stage("first", tf.cos(x), 3, after=[barrier])
        with tf.control_dependencies(first[:2]):
            small_gate = tf.identity(first[2], name="gate_2x2")
        second = stage("second", tf.tanh(x), 2, after=[small_gate])
        relay = tf.group(second[0], name="relay_1x1")
        fan_out = tf.group(relay, name="fan_out_1x3")
        third = stage("third", tf.square(x), 3, after=[fan_out])

        total = tf.add_n([*consumers, *first, *second, *third], name="total")
        scaled = tf.multiply(total, tf.constant(0.05, name="scale"), name="scaled")
        # Other paths already imply each of these three control edges.
        with tf.control_dependencies([producers[0], consumers[0], first[0]]):
            tf.tanh(scaled, name="y")
        write_proto(path, graph.as_graph_def(add_shapes=True))


SAMPLES: dict[str, Callable[[Path], None]] = {
    "queue_training.meta": queue_training,
    "two_towers.meta": two_towers,
    "parameter_servers.meta": parameter_servers,
    "frozen_dropout.pb": frozen_dropout,
    "dropout_checkpoint": dropout_checkpoint,
    "conv_checkpoint": conv_checkpoint,
    "while_rnn.meta": while_rnn,
    "data_pipeline.pb": data_pipeline,
    "keras_classifier": keras_classifier,
    "control_gates.pb": control_gates,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    v1.logging.set_verbosity(v1.logging.ERROR)
    for name, make in SAMPLES.items():
        path = folder / name
        if path.is_dir():
            shutil.rmtree(path)
        make(path)
        print(path)


if __name__ == "__main__":
    main()
