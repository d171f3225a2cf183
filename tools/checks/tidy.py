"""Runs clang-tidy on C and C++ sources: tidy.py BUILD_DIR FILE...

Nearly all of clang-tidy's time goes on parsing library headers, so each directory's sources are checked as one batch.
Releases before 22 also run every check on those headers, which takes three times as long.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ENTRY_POINT = re.compile(r"\b(main|LLVMFuzzerTestOneInput)\(")
FLAGS_WITH_A_VALUE = {"-isystem", "-include"}
UNITY_FILE = re.compile(r"-unity\d+\.c(pp)?$")
# Meson does not compile these, so their flags are unknown. Any other source that it leaves out fails the check.
BUILT_ELSEWHERE = re.compile(r"tests/install/|tools/bench/speed/with_(gloo|mpi|xgboost)\.|examples/cuda/")


@dataclass
class Batch:
    sources: list[Path] = field(default_factory=list)
    flags: dict[tuple[str, ...], None] = field(default_factory=dict)

    def arguments(self) -> list[str]:
        return ["--", *(word for flag in self.flags for word in flag)]

    def size(self) -> int:
        return sum(source.stat().st_size for source in self.sources)


def flags_for_parsing(command: str) -> list[tuple[str, ...]]:
    words = iter(shlex.split(command))
    return [
        (word, next(words)) if word in FLAGS_WITH_A_VALUE else (word,)
        for word in words
        if word.startswith(("-I", "-D", "-std=", "-isystem")) or word in FLAGS_WITH_A_VALUE
    ]


def compiled_sources(build: Path) -> Iterator[tuple[Path, str]]:
    """Each source of the build, with the command that compiles it, or the unity file that includes it."""
    for entry in json.loads((build / "compile_commands.json").read_text()):
        unit = build / entry["file"]
        names = re.findall(r"#include<(.+)>", unit.read_text()) if UNITY_FILE.search(unit.name) else [unit]
        for name in names:
            yield (build / name).resolve(), entry["command"]


def make_batches(commands: dict[Path, str]) -> dict[Path, Batch]:
    batches: dict[Path, Batch] = defaultdict(Batch)
    for source, command in commands.items():
        alone = source.suffix == ".c" or ENTRY_POINT.search(source.read_text())
        batch = batches[(source if alone else source.parent).relative_to(ROOT)]
        batch.sources.append(source)
        batch.flags.update(dict.fromkeys(flags_for_parsing(command)))
    return batches


def generate_headers(build: Path) -> None:
    targets = subprocess.check_output(["ninja", "-C", build, "-t", "targets", "all"], text=True)
    headers = re.findall(r"^(\S+\.h(?:pp)?): CUSTOM_COMMAND", targets, re.MULTILINE)
    subprocess.run(["ninja", "--quiet", "-C", build, "build.ninja", *headers], check=True, stdout=subprocess.DEVNULL)


def passes(build: Path, name: Path, batch: Batch) -> bool:
    unit = build / "tidy" / ("-".join(name.parts) + batch.sources[0].suffix)
    unit.write_text("".join(f'#include "{source}"\n' for source in batch.sources))
    ours = f"^({re.escape(str(ROOT))}|\\.\\.)/(common|tracker|worker|tools|tests|examples)/"
    tidy = ["clang-tidy-22", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", f"--header-filter={ours}"]
    result = subprocess.run(
        [*tidy, str(unit), *batch.arguments()], cwd=build, text=True, capture_output=True, check=False
    )
    print(f"ok {name}" if result.returncode == 0 else f"{result.stdout or result.stderr}FAILED {name}", flush=True)
    return result.returncode == 0


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    generate_headers(build)
    (build / "tidy").mkdir(exist_ok=True)
    wanted = {Path(name).resolve() for name in sys.argv[2:]}
    commands = {source: command for source, command in compiled_sources(build) if source in wanted}
    left_out = sorted(str(source.relative_to(ROOT)) for source in wanted - commands.keys())
    missing = [name for name in left_out if not BUILT_ELSEWHERE.match(name)]
    for name in left_out:
        print(f"FAILED {name}: {build.name} does not compile it" if name in missing else f"skipped {name}")
    batches = make_batches(commands)
    largest_first = sorted(batches, key=lambda name: -batches[name].size())
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda name: passes(build, name, batches[name]), largest_first))
    return 0 if all(passed) and not missing else 1


if __name__ == "__main__":
    sys.exit(main())
