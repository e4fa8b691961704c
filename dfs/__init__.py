"""Feature selection for matrices too big for one machine."""

from importlib import import_module
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from dfs.errors import ClusterError, FormatError, InputError, SelectionWarning, TooLargeError
from dfs.pickles import register_removed_modules
from dfs.registry import SELECTORS
from dfs.version import __version__

if TYPE_CHECKING:
    from dfs import evaluation, plot
    from dfs.applying import apply
    from dfs.dataset.dataset import Dataset
    from dfs.estimators.auto import AutoSelector as AutoSelector
    from dfs.estimators.base import Selector
    from dfs.estimators.baselines import ChiSquaredSelector as ChiSquaredSelector
    from dfs.estimators.baselines import FisherSelector as FisherSelector
    from dfs.estimators.baselines import RandomSelector as RandomSelector
    from dfs.estimators.baselines import VarianceSelector as VarianceSelector
    from dfs.estimators.markov import MarkovSelector as MarkovSelector
    from dfs.estimators.reconstruction import ReconstructionSelector as ReconstructionSelector
    from dfs.estimators.separation import SeparationSelector as SeparationSelector
    from dfs.estimators.spectral import BalancedSpectralSelector as BalancedSpectralSelector
    from dfs.estimators.spectral import LaplacianSelector as LaplacianSelector
    from dfs.estimators.spectral import MCFSSelector as MCFSSelector
    from dfs.estimators.spectral import NDFSSelector as NDFSSelector
    from dfs.estimators.spectral import SPECSelector as SPECSelector
    from dfs.estimators.spectral import UDFSSelector as UDFSSelector
    from dfs.functions import (
        correlation,
        feature_graph,
        nearest_neighbors,
        sample_graph,
        spectral_embedding,
        stationary_distribution,
    )
    from dfs.graph.domain import spatial_graph
    from dfs.graph.graph import Graph
    from dfs.io.opening import open_dataset
    from dfs.io.writing import convert
    from dfs.plan.plan import Plan
    from dfs.report.page import write_report
    from dfs.result.result import Result, load_result

__all__ = [
    "ClusterError",
    "Dataset",
    "FormatError",
    "Graph",
    "InputError",
    "Plan",
    "Result",
    "SelectionWarning",
    "Selector",
    "TooLargeError",
    "__version__",
    "apply",
    "convert",
    "correlation",
    "evaluation",
    "feature_graph",
    "load_result",
    "nearest_neighbors",
    "open_dataset",
    "plot",
    "sample_graph",
    "spatial_graph",
    "spectral_embedding",
    "stationary_distribution",
    "write_report",
]

# Imported on first use, so that `dfs --help` is quick and a worker loads only the kernels.
_MODULES = {
    "Dataset": "dataset.dataset",
    "Graph": "graph.graph",
    "Plan": "plan.plan",
    "Result": "result.result",
    "Selector": "estimators.base",
    "apply": "applying",
    "convert": "io.writing",
    "correlation": "functions",
    "feature_graph": "functions",
    "load_result": "result.result",
    "nearest_neighbors": "functions",
    "open_dataset": "io.opening",
    "sample_graph": "functions",
    "spatial_graph": "graph.domain",
    "spectral_embedding": "functions",
    "stationary_distribution": "functions",
    "write_report": "report.page",
}
_SELECTORS = {path.partition(":")[2]: path for path in SELECTORS.values()}
__all__ += list(_SELECTORS)
_SUBPACKAGES = ("evaluation", "plot")

register_removed_modules()


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"dfs.{name}")
    if name not in _MODULES and name not in _SELECTORS:
        raise AttributeError(f"module 'dfs' has no attribute {name!r}")
    globals()[name] = found = resolve_name(_SELECTORS.get(name) or f"dfs.{_MODULES[name]}:{name}")
    return found


def __dir__() -> list[str]:
    return __all__
