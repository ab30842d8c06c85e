from graphlib import TopologicalSorter

import grimp


def test_core_has_no_import_circle_even_for_type_checking():
    graph = grimp.build_graph("graphlab", cache_dir=None)
    modules = graph.find_descendants("graphlab.core")
    imports = {name: graph.find_modules_directly_imported_by(name) & modules for name in modules}
    order = list(TopologicalSorter(imports).static_order())  # It raises on a circle, and names it.
    assert order.index("graphlab.core.source") < order.index("graphlab.core.model")
