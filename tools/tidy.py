"""Runs clang-tidy on C and C++ sources: tidy.py BUILD_DIR FILE...

Nearly all of clang-tidy's time goes on library headers, so each directory's sources are checked as one batch.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENTRY_POINT = re.compile(r"\b(main|LLVMFuzzerTestOneInput)\(")
FLAGS_WITH_A_VALUE = {"-isystem", "-include"}

# g++ 12 destroys a braced or lambda temporary inside a co_await expression twice, without a warning.
MISCOMPILED_AWAIT = "coawaitExpr(isExpansionInMainFile(), hasDescendant(expr(anyOf(initListExpr(), lambdaExpr()))))"
# Asio 1.22 does not know that Clang has coroutines.
CLANG_FLAGS = ["-DASIO_HAS_CO_AWAIT=1", "-DASIO_HAS_STD_COROUTINE=1"]


@dataclass
class Batch:
    sources: list[Path] = field(default_factory=list)
    flags: dict[tuple[str, ...], None] = field(default_factory=dict)

    def arguments(self) -> list[str]:
        return ["--", *CLANG_FLAGS, *(word for flag in self.flags for word in flag)]

    def size(self) -> int:
        return sum(source.stat().st_size for source in self.sources)


def flags_for_parsing(command: str) -> list[tuple[str, ...]]:
    words = iter(shlex.split(command))
    return [
        (word, next(words)) if word in FLAGS_WITH_A_VALUE else (word,)
        for word in words
        if word.startswith(("-I", "-D", "-std=", "-isystem")) or word in FLAGS_WITH_A_VALUE
    ]


def make_batches(build: Path, wanted: set[Path]) -> dict[Path, Batch]:
    batches: dict[Path, Batch] = defaultdict(Batch)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = (build / entry["file"]).resolve()
        if source not in wanted:
            continue
        wanted = wanted - {source}
        alone = source.suffix == ".c" or ENTRY_POINT.search(source.read_text())
        batch = batches[(source if alone else source.parent).relative_to(ROOT)]
        batch.sources.append(source)
        batch.flags.update(dict.fromkeys(flags_for_parsing(entry["command"])))
    for source in sorted(wanted):
        print(f"not in this build, so not checked: {source.relative_to(ROOT)}")
    return batches


def generate_headers(build: Path) -> None:
    targets = subprocess.check_output(["ninja", "-C", build, "-t", "targets", "all"], text=True)
    headers = re.findall(r"^(\S+\.h(?:pp)?): CUSTOM_COMMAND", targets, re.MULTILINE)
    subprocess.run(["ninja", "--quiet", "-C", build, "build.ninja", *headers], check=True, stdout=subprocess.DEVNULL)


def problems_in(build: Path, name: Path, batch: Batch) -> str:
    unit = build / "tidy" / ("-".join(name.parts) + batch.sources[0].suffix)
    unit.write_text("".join(f'#include "{source}"\n' for source in batch.sources))
    ours = f"^({re.escape(str(ROOT))}|\\.\\.)/(common|tracker|worker|tools|tests|examples)/"
    tidy = ["clang-tidy-19", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", f"--header-filter={ours}"]
    result = subprocess.run(
        [*tidy, str(unit), *batch.arguments()], cwd=build, text=True, capture_output=True, check=False
    )
    problems = (result.stdout or result.stderr) if result.returncode != 0 else ""
    for source in batch.sources:
        if "co_await" in source.read_text():
            query = ["clang-query-19", "-c", f"match {MISCOMPILED_AWAIT}", str(source), *batch.arguments()]
            matches = subprocess.check_output(query, cwd=build, text=True)
            if "Match #" in matches:
                problems += f"g++ 12 miscompiles temporaries in a co_await; name them first:\n{matches}"
    print(f"{problems}{'FAILED' if problems else 'ok'} {name}", flush=True)
    return problems


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    generate_headers(build)
    (build / "tidy").mkdir(exist_ok=True)
    batches = make_batches(build, {Path(name).resolve() for name in sys.argv[2:]})
    largest_first = sorted(batches, key=lambda name: -batches[name].size())
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        problems = list(pool.map(lambda name: problems_in(build, name, batches[name]), largest_first))
    return 1 if any(problems) else 0


if __name__ == "__main__":
    sys.exit(main())
