"""Two torchrun nodes in separate network namespaces: a run is broken, then resumed, and must end as if whole.

It needs Linux, root and iproute2. The namespaces reach only each other, and are removed at the end. Each node
has its own working folder, so only the first sees the run's.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks import report, scripts
from benchmarks.suite import Record
from fanin.training.checkpoints import INDEX, load_checkpoint

ADDRESSES, PORT, LINK = ("10.77.0.1", "10.77.0.2"), 29500, "wire"
FAULTS = ("kill", "unplug")
_LONGEST_SECONDS = 600


def ip(*words: str) -> None:
    subprocess.run(["ip", *words], check=True)


@contextlib.contextmanager
def namespaces() -> Iterator[list[str]]:
    names = [f"fanin-{os.getpid()}-{node}" for node in range(2)]
    with contextlib.ExitStack() as stack:
        for name in names:
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
        ip("link", "add", LINK, "netns", names[0], "type", "veth", "peer", "name", LINK, "netns", names[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", LINK)
            for device in ("lo", LINK):
                ip("-n", name, "link", "set", device, "up")
        yield names


@contextlib.contextmanager
def nodes(names: list[str], folder: Path, command: list[str]) -> Iterator[list[psutil.Popen]]:
    started = []
    try:
        for node, name in enumerate(names):
            (own := folder / str(node)).mkdir(exist_ok=True)
            master = ADDRESSES[0] if node else "127.0.0.1"  # as a machine's own name often resolves
            words = ["ip", "netns", "exec", name, sys.executable, "-m", "torch.distributed.run"]
            words += f"--nnodes 2 --node-rank {node} --master-addr {master} --master-port {PORT}".split()
            with (own / "log").open("w") as log:
                words += ["-m", "fanin", "train", *command]
                started.append(psutil.Popen(words, cwd=own, stdout=log, stderr=log))
        yield started
    finally:
        for agent in started:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in (*agent.children(recursive=True), agent):
                    process.kill()
            agent.wait()


def finish(names: list[str], folder: Path, command: list[str]) -> None:
    with nodes(names, folder, command) as agents:
        if any(agent.wait(_LONGEST_SECONDS) for agent in agents):
            raise RuntimeError("\n".join(log.read_text() for log in folder.glob("*/log")))


def broken(names: list[str], folder: Path, command: list[str], fault: str) -> Record:
    """The fault strikes as soon as the first checkpoint is there, while the ranks are in a later epoch."""
    with nodes(names, folder, [*command, "--out", fault]) as agents:
        while not (folder / "0" / fault / INDEX).exists():
            if agents[0].poll() is not None:
                raise RuntimeError((folder / "0/log").read_text())
            time.sleep(0.02)
        workers, start = [agent.children()[0] for agent in agents], time.monotonic()
        if fault == "kill":
            workers[1].kill()
        else:
            ip("-n", names[1], "link", "set", LINK, "down")
        if psutil.wait_procs(workers, _LONGEST_SECONDS)[1]:
            raise RuntimeError("a rank did not stop")
        seconds = time.monotonic() - start
    ip("-n", names[1], "link", "set", LINK, "up")
    said = [line for line in (folder / "0/log").read_text().splitlines() if line.startswith("fanin: error")]
    done = load_checkpoint(folder / "0" / fault).history[-1].number
    return {
        "fault": fault,
        "all ranks stopped, s": seconds,
        "resumed after epoch": done,
        "rank 0 said": said[0],
    }


def measure(command: list[str], faults: list[str]) -> Iterator[Record]:
    with namespaces() as names, tempfile.TemporaryDirectory() as scratch:
        finish(names, folder := Path(scratch), [*command, "--out", "whole"])
        whole = load_checkpoint(folder / "0/whole").weights
        for fault in faults:
            row = broken(names, folder, command, fault)
            finish(names, folder, ["--resume", fault])
            weights = load_checkpoint(folder / "0" / fault).weights
            yield row | {"largest difference": max(float((weights[k] - whole[k]).abs().max()) for k in whole)}


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser("python -m benchmarks.two_nodes", description=__doc__)
    parser.add_argument("--data", type=Path, default=scripts.DATA / "cora", metavar="DIR")
    parser.add_argument("--epochs", type=int, default=100, metavar="N")
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    scripts.add_output(parser)
    options = parser.parse_args(arguments)
    measured = measure([str(options.data.resolve()), "--epochs", str(options.epochs)], options.faults)
    facts = {"data": options.data.name, "epochs": options.epochs}
    rows = scripts.merged(options.output, "two nodes", ("fault",), measured, **facts)
    print(report.plain_table(rows))
    if any(row["largest difference"] for row in rows):
        sys.exit("the resumed weights differ from the unbroken run's")


if __name__ == "__main__":
    main()
