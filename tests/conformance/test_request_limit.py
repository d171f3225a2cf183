"""The conformance case that is too costly for every run: it takes a gigabyte."""

import pytest

from support import built


@pytest.mark.ci
def test_the_limit_on_open_requests(processes):
    case = ["--no-skip", "--test-case=*requests may be open"]
    run = processes.run(built("tests/conformance/groups_test"), *case, env={"CONFORMANCE_BACKEND": "solo"})
    run.expect(r"test cases: +1 \| +1 passed")
