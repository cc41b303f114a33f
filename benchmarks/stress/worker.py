"""Runs trials in a process of their own, so that a crash or a hang is put down to one of them."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import multiprocessing
import os
import signal
import traceback
from argparse import Namespace
from multiprocessing.connection import Connection
from random import Random
from unittest import mock

# What a trial counted, or its fault.
Answer = dict[str, int] | str


def _serve(connection: Connection, options: Namespace) -> None:
    os.setpgrp()  # so that a hung trial's own children end with it
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    run = importlib.import_module(f"benchmarks.stress.{options.run}")
    importlib.import_module("benchmarks.stress.targets").use(options.target)
    connection.send("ready")
    with contextlib.suppress(EOFError):
        while True:
            random = Random(f"{options.run} {options.target} {options.seed} {connection.recv()}")
            try:
                connection.send(dict(run.trial(random, options)))
            except Exception as error:
                connection.send(f"{error!r:.200}\n{traceback.format_exc()}")


class Worker(contextlib.AbstractContextManager):
    def __init__(self, options: Namespace) -> None:
        self.options, self.process = options, None

    def ask(self, number: int) -> Answer:
        if self.process is None:
            self._start()
        try:
            self.connection.send(number)
            if self.connection.poll(self.options.timeout):
                return self.connection.recv()
        except (EOFError, ConnectionError):
            return f"the process ended with status {self._end()}"
        os.killpg(self.process.pid, signal.SIGUSR1)  # prints where it is
        self._end()
        return f"no answer after {self.options.timeout:g} s"

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, self.options))
        # Trials use more threads than there may be cores, so idle ones must not spin.
        with mock.patch.dict(os.environ, OMP_NUM_THREADS="1", OMP_WAIT_POLICY="passive"):
            self.process.start()
        theirs.close()
        try:
            self.connection.recv()
        except EOFError:
            raise SystemExit("the run could not start") from None

    def _end(self) -> int | None:
        process, self.process = self.process, None
        self.connection.close()
        process.join(2)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()
        return process.exitcode

    def __exit__(self, *error: object) -> None:
        if self.process is not None:
            self._end()
