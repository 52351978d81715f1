import numpy as np
from numpy.testing import assert_allclose

from eigenlens.features.neural import expand_query


def make_unit_vectors(*degrees):
    return np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]).astype(np.float32)


def test_expansion_uses_nearest_neighbors_and_ignores_duplicates_of_the_query():
    [query], weight = make_unit_vectors(0), np.cos(np.radians(30)) ** 3
    expected = query + 2 * weight * make_unit_vectors(30)[0]
    assert_allclose(
        expand_query(query, make_unit_vectors(0, 1, -1, 30, 30, -40)), expected / np.linalg.norm(expected), atol=1e-6
    )


def test_query_is_unchanged_by_unrelated_or_no_candidates():
    [query] = make_unit_vectors(0)
    for candidates in (make_unit_vectors(90, 170), make_unit_vectors()):
        assert_allclose(expand_query(query, candidates), query, atol=1e-6)
