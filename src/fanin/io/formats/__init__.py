"""One reader for each format of a graph. Each gives a `Dataset`."""
