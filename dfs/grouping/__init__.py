"""Groups of rows, found without labels. Start at `find_groups`."""

from dfs.grouping.clustering import sample_size
from dfs.grouping.groups import assign_groups, default_group_count, find_groups

__all__ = ["assign_groups", "default_group_count", "find_groups", "sample_size"]
