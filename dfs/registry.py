"""The selectors by method name, for the package, the command line and the reference.

They are imported on first use, so that `dfs --help` is quick and a worker loads only the kernels.
"""

from collections.abc import Mapping
from inspect import Parameter, signature
from pkgutil import resolve_name
from typing import Any

METHODS = {
    "bsfs": "dfs.estimators.spectral:BalancedSpectralSelector",
    "separation": "dfs.estimators.separation:SeparationSelector",
    "reconstruction": "dfs.estimators.reconstruction:ReconstructionSelector",
    "markov": "dfs.estimators.markov:MarkovSelector",
    "laplacian": "dfs.estimators.spectral:LaplacianSelector",
    "spec": "dfs.estimators.spectral:SPECSelector",
    "mcfs": "dfs.estimators.spectral:MCFSSelector",
    "udfs": "dfs.estimators.spectral:UDFSSelector",
    "ndfs": "dfs.estimators.spectral:NDFSSelector",
    "variance": "dfs.estimators.baselines:VarianceSelector",
    "fisher": "dfs.estimators.baselines:FisherSelector",
    "chi2": "dfs.estimators.baselines:ChiSquaredSelector",
    "random": "dfs.estimators.baselines:RandomSelector",
}
SELECTORS = {"auto": "dfs.estimators.auto:AutoSelector", **METHODS}


def parameters_of(method: str) -> Mapping[str, Parameter]:
    return signature(selector_class(method)).parameters


def selector_class(method: str) -> Any:
    return resolve_name(SELECTORS[method])
