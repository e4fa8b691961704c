import os
import re
import subprocess
import sys

import pytest

PICKS, SHOWN = 16, ("bsfs", "markov", "laplacian")


@pytest.mark.slow
def test_the_demo_beats_random_columns_and_leaves_nothing(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "dfs", "demo"],
        capture_output=True,
        text=True,
        check=True,
        env={**os.environ, "TMPDIR": str(tmp_path)},
    )
    rows = re.findall(r"^(\w[\w ]*?) +\d+ +(\d+) +(\d+)% +(\d+)%$", done.stdout, re.MULTILINE)
    decoys, nmi, accuracy = ({row[0]: int(row[at]) for row in rows} for at in (1, 2, 3))
    for method in SHOWN:
        assert decoys[method] < decoys["random"] / 4
        assert nmi[method] > nmi["random"] + 20
        assert accuracy[method] > accuracy["random"] + 20
    grids = done.stdout.partition("(#)")[2]
    assert grids.count("#") == sum(PICKS - decoys[method] for method in SHOWN)
    assert len(done.stderr.strip().splitlines()) == 1 + len(SHOWN), done.stderr
    assert not list(tmp_path.glob("dfs-demo-*"))
