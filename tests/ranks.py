"""Ranks for tests. They are forked from one process that has imported torch, which takes seconds."""

import multiprocessing
import os
import socket
import sys
import time

import torch.distributed as dist

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["pytest", "fanin.training.parallel", "fanin.sampling", "fanin.cli"])
SECONDS = 120


def fork_ranks(monkeypatch):
    """Makes `launch` start its ranks quickly."""
    others = multiprocessing.get_context
    monkeypatch.setattr(
        multiprocessing, "get_context", lambda method=None: CONTEXT if method == "spawn" else others(method)
    )


class Nodes:
    """One rank on each of several nodes, with what torchrun gives them, but on loopback alone.

    Nothing ends the others when one fails, as on separate machines.
    """

    def __init__(self, folder, ranks, function, *args, **variables):
        listener = socket.create_server(("127.0.0.1", 0))
        host, port = listener.getsockname()
        self.store = dist.TCPStore(host, port, None, True, master_listen_fd=listener.detach())
        variables |= {"MASTER_ADDR": host, "MASTER_PORT": port, "TORCHELASTIC_USE_AGENT_STORE": True}
        variables = {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": 1, "LOCAL_RANK": 0} | variables
        self.logs = [folder / f"log-{port}-{rank}" for rank in range(ranks)]
        self.processes = [
            CONTEXT.Process(target=_main, args=(variables | {"RANK": rank}, log, function, args))
            for rank, log in enumerate(self.logs)
        ]
        for process in self.processes:
            process.start()

    def finish(self, ranks=None):
        """The exit status, standard output and standard error of these ranks. The others are killed."""
        ranks, deadline = ranks or range(len(self.processes)), time.monotonic() + SECONDS
        for rank in ranks:
            self.processes[rank].join(deadline - time.monotonic())
        statuses = [process.exitcode for process in self.processes]
        for process in self.processes:
            process.kill()
        return [
            (statuses[rank], *(self.logs[rank].with_suffix(kind).read_text() for kind in (".1", ".2")))
            for rank in ranks
        ]


def _main(variables, log, function, args):
    os.environ.update({name: str(value) for name, value in variables.items()})
    for stream in (1, 2):
        os.dup2(os.open(log.with_suffix(f".{stream}"), os.O_WRONLY | os.O_CREAT), stream)
    try:
        status = function(*args)
    except Exception:
        sys.excepthook(*sys.exc_info())
        status = 1
    sys.exit(status)


def wait_until(holds):
    deadline = time.monotonic() + SECONDS
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)
