"""`traced` and its cache."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfc
from tests.support import evaluate


def watched(builder, **options):
    """Return a traced function, and the list of the shapes that it was built for."""
    shapes = []

    def recording(x, *rest, **settings):
        shapes.append(x.shape)
        return builder(x, *rest, **settings)

    return tfc.traced(recording, **options), shapes


def test_results_keep_their_structure_and_the_function_its_name():
    @tfc.traced
    def stats(x, y):
        """Two results."""
        return {"sum": x + y, "more": (x * y, x, 7, None)}

    result = stats([1.0, 2.0], 3.0)
    assert (result["sum"].tolist(), result["sum"].dtype) == ([4, 5], np.float32)
    assert [np.asarray(item).tolist() for item in result["more"]] == [[3, 6], [1, 2], 7, None]
    assert (stats.__name__, stats.__doc__) == ("stats", "Two results.")


def test_sizes_that_change_become_unknown():
    project, shapes = watched(lambda x: x @ np.ones((x.shape[1], 2)))
    for rows in range(1, 400):
        np.testing.assert_array_equal(project(np.ones((rows, 3))), np.full((rows, 2), 3))
    assert (shapes, project.cached) == ([(1, 3), (None, 3)], 1)
    for rows in range(1, 30):
        np.testing.assert_array_equal(project(np.ones((rows, 5))), np.full((rows, 2), 5))
    assert (shapes[-1], project.cached) == ((None, 5), 2)
    assert len(shapes) < 8


def test_dtypes_ranks_and_settings_get_their_own_graphs():
    scale, shapes = watched(lambda x, by=2: x * by)
    for _ in range(2):
        assert scale(np.int32([3])).dtype == np.int32
        assert scale(np.float64([3])).dtype == np.float64
        assert scale(np.int32(3)).shape == ()
        assert scale(np.int32([3]), by=5).tolist() == [15]
    assert len(shapes) == 4


def test_the_cache_is_bounded_and_dropped_graphs_are_freed():
    graphs = []

    @tfc.traced(cache_size=3, exact_shapes=True)
    def length(x):
        graphs.append(weakref.ref(x.graph))
        return x.shape[0] or -1

    for size in range(2, 12):
        assert (length(np.ones(size)), length(np.ones(1))) == (size, 1)
    gc.collect()
    assert (len(graphs), sum(graph() is not None for graph in graphs)) == (11, 3)
    length.clear()
    gc.collect()
    assert not any(graph() for graph in graphs)


def test_threads_share_one_build_and_survive_eviction():
    double, shapes = watched(lambda x: x * 2)
    small = tfc.traced(lambda x, by: x * by, cache_size=1)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda i: double(i), range(60))) == list(range(0, 120, 2))
        results = pool.map(lambda i: small(i, by=i % 3), range(60))
        assert list(results) == [i * (i % 3) for i in range(60)]
    assert len(shapes) == 1


def test_given_an_output_it_adds_ops(g):
    add = tfc.traced(lambda x, y: x + y)
    assert evaluate(add(g.constant(1.0), 2.0)) == 3
    assert add.cached == 0


def test_variables_strings_and_xla():
    assert tfc.traced(lambda x: x * x.graph.variable(3.0))(2.0) == 6
    assert tfc.traced(lambda x: x + "!")(["a", "bc"]).tolist() == [b"a!", b"bc!"]
    assert tfc.traced(lambda x: x * x + 1, jit=True)([2.0]).tolist() == [5]
    with pytest.raises(tfc.Error, match="XLA"):
        tfc.traced(lambda x: x.graph.as_string(x), jit=True)(1)


def test_mistakes():
    with pytest.raises(ZeroDivisionError):
        tfc.traced(lambda x: 1 / 0)(1)
    with pytest.raises(TypeError, match="hashable"):
        tfc.traced(lambda x, axes: x)(1, axes=[0])
    with pytest.raises(TypeError, match="needs an array"):
        tfc.traced(lambda: 1)()
    with pytest.raises(ValueError, match="cache_size"):
        tfc.traced(abs, cache_size=0)
