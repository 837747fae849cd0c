from ingest.process.trace.tree import TraceTree


def fill_candidates(tree: TraceTree) -> None:
    pass
