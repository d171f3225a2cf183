"""Runs the cases of PyTorch's distributed_test, from the installed package, on our backend and on Gloo.

The package has the cases but nothing that runs them. Its own way, a new interpreter for each rank of each case, would
take hours, so the ranks are forked after one import. Gloo listens on every address: run this where there is only lo.
"""

import argparse
import importlib
import json
import multiprocessing
import multiprocessing.connection
import os
import re
import signal
import tempfile
from collections import Counter
from pathlib import Path

RANKS = 3
CASE_SECONDS = 120
# Any other skip is for want of a GPU or of more ranks, whatever the backend.
SKIPS_THAT_A_BACKEND_CAN_CAUSE = ("backend_unavailable", "generic")
LOG_PREFIX = re.compile(r"^.*common_distributed\.py:\d+\] ?", re.MULTILINE)


class AlsoGloo(str):
    """A backend's name that equals "gloo" too, because the bodies of some cases know no name but PyTorch's own."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        return other in (str(self), "gloo")

    def __ne__(self, other):
        return not self == other


class Suite:
    def __init__(self):
        # Decorators decide by the backend's name which cases to skip, as the module is imported. So ours gets Gloo's.
        os.environ.update(BACKEND="gloo", WORLD_SIZE=str(RANKS), INIT_METHOD="file://")
        self.module = importlib.import_module("torch.testing._internal.distributed.distributed_test")
        self.common = importlib.import_module("torch.testing._internal.common_distributed")
        importlib.import_module("torch._dynamo")  # Or else each rank that makes an optimiser would.
        for feature in ("ddp", "subgroup", "plugin"):
            self.common.DistTestCases.backend_feature[feature].add("rallypoint")
        self.cases = type("Cases", (self.module.TestDistBackend, self.module.DistributedTest._DistTestBase), {})
        self.names = [name for name in dir(self.cases) if name.startswith("test_")]
        self.skips = {skip.exit_code: reason for reason, skip in self.common.TEST_SKIPS.items()}

    def run(self, name, backend):
        """Gives the outcome, and what the ranks printed."""
        case = getattr(self.cases, name)
        if getattr(case, "__unittest_skip__", False) or getattr(case, "_skipped_reason", None):
            return "not applicable", ""
        with tempfile.TemporaryDirectory() as path:
            folder = Path(path)
            for needed in ("barrier", "test_dir", "init_dir"):
                (folder / needed).mkdir()
            fork = multiprocessing.get_context("fork")
            ranks = [fork.Process(target=self.be_rank, args=(rank, name, backend, folder)) for rank in range(RANKS)]
            for rank in ranks:
                rank.start()
            return self.outcome(ranks), LOG_PREFIX.sub("", (folder / "log").read_text(errors="replace"))

    def be_rank(self, rank, name, backend, folder):
        signal.alarm(CASE_SECONDS)
        with open(folder / "log", "a") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        os.environ.update(BACKEND=backend, TEMP_DIR=str(folder))
        self.module.BACKEND, self.module.INIT_METHOD = AlsoGloo(backend), f"file://{folder}/init_dir/store"
        case = getattr(self.cases, name)

        def on_the_right_backend(test):
            assert str(self.module.dist.get_backend()) == backend
            case(test)

        setattr(self.cases, name, on_the_right_backend)
        to_parent, _unread = multiprocessing.Pipe()
        self.cases._run(rank, name, str(folder / "store"), to_parent)

    def outcome(self, ranks):
        running = {rank.sentinel: rank for rank in ranks}
        skipped_for = set()
        while running:
            ended = running.pop(multiprocessing.connection.wait(running)[0])
            ended.join()
            if ended.exitcode in self.skips:
                skipped_for.add(self.skips[ended.exitcode])
            elif ended.exitcode != 0:
                for rank in running.values():
                    rank.kill()
                    rank.join()
                return "failed"
        if skipped_for.intersection(SKIPS_THAT_A_BACKEND_CAN_CAUSE):
            return "skipped"
        return "not applicable" if skipped_for else "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="by default all")
    parser.add_argument("--all-on-gloo", action="store_true", help="and not only the cases that fail or skip on ours")
    parser.add_argument("--report", type=Path, help="write each backend's outcome of each case to this file, as JSON")
    options = parser.parse_args()

    suite = Suite()
    if unknown := set(options.cases) - set(suite.names):
        parser.error(f"there is no case {unknown.pop()}")
    outcomes = {"rallypoint": {}, "gloo": {}}
    for name in options.cases or suite.names:
        ours, log = suite.run(name, "rallypoint")
        outcomes["rallypoint"][name] = ours
        is_in_doubt = ours in ("failed", "skipped")
        if is_in_doubt or options.all_on_gloo:
            outcomes["gloo"][name], _ = suite.run(name, "gloo")
        if is_in_doubt and outcomes["gloo"][name] == "passed":
            print(f"=== {name} passed on Gloo, but {ours} on Rallypoint:\n{log[-2000:]}", flush=True)
    for backend, of_cases in outcomes.items():
        print(f"{backend}, {len(of_cases)} cases: {dict(Counter(of_cases.values()))}")
    if options.report:
        options.report.write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main()
