"""What docs/architecture.md says of the source, beyond the layers that import-linter holds."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_files_import_each_other_in_a_circle():
    import grimp  # here, so that the `gpu` tests can be collected where no linter is installed

    graph = grimp.build_graph("oracle", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # which raises on a circle
    assert order.index("oracle.gate.runner") < order.index("oracle.engine")


def test_the_files_that_the_manual_names_exist():
    text = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    paths = re.findall(r"`((?:oracle|tests|benchmarks)/[\w./]*)`", text)
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []
