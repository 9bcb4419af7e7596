from tests.loops.nests import LIFTS, PLAIN, Nest, assert_equal_programs, rewritten


def test_a_nest_that_is_lifted_by_force_keeps_its_results():
    lifted = 0
    for seed in range(12, 32):
        nest = Nest(seed)
        if nest.graph.has_control:
            found = rewritten(nest.graph, force=LIFTS if seed % 2 else PLAIN)
            lifted += not found.graph.has_control
            for data in (seed, seed + 1):
                assert_equal_programs(nest.graph, found.graph, nest.inputs(data), nest.checks)
    assert lifted >= 3
