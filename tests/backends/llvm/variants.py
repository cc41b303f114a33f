from fanin.backends.llvm.launch import _Shares


def variants_run(graph):
    """The variant of each kernel that has run on the graph."""
    return [each.variant for each in graph._derived.values() if isinstance(each, _Shares)]
