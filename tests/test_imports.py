"""The import graph, including imports inside functions and those for type checking."""

from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_cycle():
    graph = grimp.build_graph("tsgen", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # CycleError names the modules of a cycle
    assert order.index("tsgen.tables.sample_decoding") < order.index("tsgen.tables.codec")
