"""The replay in plain Python, from the edge list, with one generator for each lane."""

from collections import deque


def slow_replay(edges, queues, lanes_per_queue, entries, group, split_above):
    """(hits, steps of each lane). `queues` lists each queue's vertices."""
    tasks = [deque() for _ in queues]
    for number, vertices in enumerate(queues):
        for vertex in vertices:
            sources = [source for source, destination in edges if destination == vertex]
            if split_above is None or len(sources) <= split_above:
                tasks[number].append([None, *sources])
                continue
            ways = min(len(sources), group)
            for way in range(ways):
                piece = sources[len(sources) * way // ways : len(sources) * (way + 1) // ways]
                first = number // group * group
                home = number if lanes_per_queue > 1 else first + (number - first + way) % group
                tasks[home].append([None, *piece])
            tasks[number].append([None] * (ways + 1))

    def lane(queue):
        while queue:
            yield from queue.popleft()

    hits, steps, finished = 0, [], object()
    for queue in tasks:
        cache, lanes, counts = {}, [lane(queue) for _ in range(lanes_per_queue)], [0] * lanes_per_queue
        while any(
            turn := [(i, s) for i, each in enumerate(lanes) if (s := next(each, finished)) is not finished]
        ):
            for i, source in turn:
                counts[i] += 1
                if source is not None and entries:
                    hits += cache.get(source % entries) == source
                    cache[source % entries] = source
        steps += counts
    return hits, steps
