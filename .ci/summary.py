"""Adds up what .ci/run left in a directory. A stage without test reports counts as one check."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "passed" if case.find("skipped") is None else "skipped"


def main(results: Path) -> int:
    total: Counter[str] = Counter()
    print()
    for line in (results / "stages").read_text().splitlines():
        stage, status, seconds = line.split()
        reports = results.glob(f"{stage}-*.junit.xml")
        counts = Counter(outcome(case) for report in reports for case in ElementTree.parse(report).iter("testcase"))
        if status != "0":
            counts["failed"] = max(counts["failed"], 1)
        elif not counts:
            counts["passed"] = 1
        print(f"{stage:10}{seconds:>5} s  " + ", ".join(f"{count} {name}" for name, count in sorted(counts.items())))
        total += counts
    print(f"{total['passed']} passed, {total['failed']} failed")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
