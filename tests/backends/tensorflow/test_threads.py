import subprocess
import sys

RACE = """
import time
from concurrent.futures import ThreadPoolExecutor
from graphlab.backends.tensorflow import schema

read = schema.data_file
schema.data_file = lambda name: time.sleep(0.2) or read(name)  # As on a slow disk.
for kind in (schema.full, schema.shell):
    with ThreadPoolExecutor(2) as pool:
        graph, meta = pool.map(kind, ["GraphDef", "MetaGraphDef"])
    meta().graph_def.CopyFrom(graph())
"""


def test_threads_that_race_to_load_a_first_model_get_messages_that_fit_together():
    done = subprocess.run([sys.executable, "-c", RACE], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
