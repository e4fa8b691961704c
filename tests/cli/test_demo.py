import os
import re
import subprocess
import sys

import pytest


@pytest.mark.slow
def test_the_demo_finds_what_a_sample_misses_and_leaves_nothing(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "dfs", "demo"],
        capture_output=True,
        text=True,
        check=True,
        env={**os.environ, "TMPDIR": str(tmp_path)},
    )
    rows = re.findall(r"^(\w.*?) +(\d) of 3 +(\d+)$", done.stdout, re.MULTILINE)
    found, noise = ({row[0]: int(row[at]) for row in rows} for at in (1, 2))
    assert found["separation, all rows"] == 3
    assert noise["separation, all rows"] <= 2
    assert found["separation, a sample of 2,000"] == found["highest variance, all rows"] == 0
    sizes = re.findall(r"^ *\d+ +(\d+) +x\d+", done.stdout, re.MULTILINE)
    assert len(sizes) >= 3
    assert all(int(size) <= 250 for size in sizes)
    assert len(done.stderr.strip().splitlines()) == 1 + len(rows), done.stderr
    assert not list(tmp_path.glob("dfs-demo-*"))
