"""Steps lanes through their tasks, behind direct-mapped caches. Importing this loads Numba."""

import numpy as np

from fanin.native.compiled import compiled


@compiled
def step_lanes(
    queues: np.ndarray,
    setup: np.ndarray,
    start: np.ndarray,
    stop: np.ndarray,
    neighbors: np.ndarray,
    lanes: int,
    entries: int,
) -> tuple[int, np.ndarray, np.ndarray]:
    """The hits, and each lane's steps on rows and on edges. Each queue has `lanes` lanes and one cache.

    The lanes take turns, one step each, and a lane that has finished a task takes the queue's next.
    """
    hits = 0
    row_steps = np.zeros((len(queues) - 1) * lanes, np.int64)
    edge_steps = np.zeros_like(row_steps)
    slots = np.empty(entries, np.int64)
    waiting, at, end = np.zeros(lanes, np.int64), np.zeros(lanes, np.int64), np.zeros(lanes, np.int64)
    for queue in range(len(queues) - 1):
        slots.fill(-1)
        task, running, busy = queues[queue], np.arange(lanes), lanes
        while busy:
            turns, busy = busy, 0
            for turn in range(turns):
                lane = running[turn]
                if not waiting[lane] and at[lane] == end[lane]:
                    if task == queues[queue + 1]:
                        continue
                    waiting[lane], at[lane], end[lane] = setup[task], start[task], stop[task]
                    row_steps[queue * lanes + lane] += setup[task]
                    edge_steps[queue * lanes + lane] += stop[task] - start[task]
                    task += 1
                running[busy] = lane
                busy += 1
                if waiting[lane]:
                    waiting[lane] -= 1
                    continue
                if entries:
                    source = neighbors[at[lane]]
                    hits += slots[source % entries] == source
                    slots[source % entries] = source
                at[lane] += 1
    return hits, row_steps, edge_steps
