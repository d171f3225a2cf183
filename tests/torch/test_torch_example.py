"""examples/python/train_ddp.py"""

import re

import pytest

from support import SOURCE_DIR

pytestmark = pytest.mark.full


def test_three_ranks_train_as_one_does(torch_jobs):
    def losses(ranks):
        job = torch_jobs.by_rallypoint(SOURCE_DIR / "examples/python/train_ddp.py", ranks=ranks)
        assert job.wait(240) == 0
        return [float(loss) for loss in re.findall(r"loss (\S+)", job.stdout)]

    alone = losses(1)
    assert alone[-1] < alone[0] / 10
    assert losses(3) == pytest.approx(alone, rel=1e-3)
