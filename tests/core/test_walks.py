import numpy as np
import pytest

from graphlab.core import walks
from graphlab.core.walks import follow, on_cycle, reach, topological_rank


@pytest.mark.parametrize("seed", range(20))
def test_the_rank_is_topological_and_walks_are_the_same_with_scipy(seed, monkeypatch):
    """It rests on the order in which SciPy numbers strong components, which is not documented."""
    rng = np.random.default_rng(seed)
    ends = np.sort(rng.integers(0, 200, (500, 2)), axis=1)
    src, dst = rng.permutation(200)[ends[ends[:, 0] != ends[:, 1]].T]
    rank = topological_rank(200, src, dst)
    assert (rank[src] < rank[dst]).all()
    seeds, circular = rng.random(200) < 0.02, rng.integers(0, 200, (2, 300))
    reached = reach(seeds, *circular)
    monkeypatch.setattr(walks, "_WORTH_SCIPY", 0)
    assert topological_rank(200, src, dst).tolist() == rank.tolist()
    assert reach(seeds, *circular).tolist() == reached.tolist()


def test_cycles_include_self_loops_but_not_their_neighbours():
    src, dst = np.array([[0, 1], [1, 2], [2, 1], [2, 3], [4, 4]]).T
    assert on_cycle(5, src, dst).tolist() == [False, True, True, False, True]


def test_following_pointers_ends_on_a_cycle_too():
    ends = follow(np.array([1, 2, 2, 4, 5, 3]))
    assert ends[:3].tolist() == [2, 2, 2]
    assert set(ends[3:]) <= {3, 4, 5}
