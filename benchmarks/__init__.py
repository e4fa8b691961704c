"""Commands that measure `dfs` beside its peers: ``python -m benchmarks.NAME --help``.

Run them from a clone, after ``pip install . --group benchmark``. The speed targets are for two
cores, so on a larger machine put ``taskset -c 0,1`` in front.
"""
