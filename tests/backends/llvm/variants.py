from fanin.backends.llvm.launch import SweepLaunch


def variants_run(graph):
    """The variant of each kernel that has run on the graph."""
    return [shares.variant for key, shares in graph._derived.items() if isinstance(key[0], SweepLaunch)]
