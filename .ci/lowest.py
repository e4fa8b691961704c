"""Print constraints that pin each dependency to the lowest release that pyproject.toml allows."""

import re
import tomllib
from itertools import chain
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
del extras["all"]

for requirement in chain(project["dependencies"], *extras.values()):
    bounded = re.fullmatch(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement)
    if bounded is None:
        raise SystemExit(f"{requirement} needs a lower bound, as in name>=1.2")
    print(f"{bounded[1]}=={bounded[2]}")
