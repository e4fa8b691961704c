"""The selectors by method name, for the package, the command line and the reference.

They are imported on first use, so that `dfs --help` is quick and a worker loads only the kernels.
"""

from collections.abc import Collection
from inspect import signature
from pkgutil import resolve_name
from typing import Any

METHODS = {
    "bsfs": "dfs.estimators.bsfs:BalancedSpectralSelector",
    "separation": "dfs.estimators.separation:SeparationSelector",
    "reconstruction": "dfs.estimators.reconstruction:ReconstructionSelector",
    "markov": "dfs.estimators.markov:MarkovSelector",
    "laplacian": "dfs.estimators.laplacian:LaplacianSelector",
    "spec": "dfs.estimators.spec:SPECSelector",
    "mcfs": "dfs.estimators.mcfs:MCFSSelector",
    "udfs": "dfs.estimators.udfs:UDFSSelector",
    "ndfs": "dfs.estimators.ndfs:NDFSSelector",
    "variance": "dfs.estimators.baselines:VarianceSelector",
    "fisher": "dfs.estimators.baselines:FisherSelector",
    "chi2": "dfs.estimators.baselines:ChiSquaredSelector",
    "random": "dfs.estimators.baselines:RandomSelector",
}
SELECTORS = {"auto": "dfs.estimators.auto:AutoSelector", **METHODS}


def parameters_of(method: str) -> Collection[str]:
    return signature(selector_class(method)).parameters


def selector_class(method: str) -> Any:
    return resolve_name(SELECTORS[method])


def method_name(selector: object) -> str:
    """Return the method of the nearest registered class, or else the name of the class."""
    methods = {path: method for method, path in SELECTORS.items()}
    paths = (f"{kind.__module__}:{kind.__name__}" for kind in type(selector).__mro__)
    return next((methods[path] for path in paths if path in methods), type(selector).__name__)
