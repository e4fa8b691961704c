"""Feature selection for matrices too big for one machine."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from dfs.errors import ClusterError, FormatError, InputError, SelectionWarning, TooLargeError
from dfs.pickles import register_removed_modules
from dfs.registry import SELECTORS
from dfs.version import __version__

if TYPE_CHECKING:
    from dfs import evaluation as evaluation
    from dfs import plot as plot
    from dfs.applying import apply as apply
    from dfs.dataset.dataset import Dataset as Dataset
    from dfs.estimators.auto import AutoSelector as AutoSelector
    from dfs.estimators.base import Selector as Selector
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
    from dfs.functions import correlation as correlation
    from dfs.functions import feature_graph as feature_graph
    from dfs.functions import nearest_neighbors as nearest_neighbors
    from dfs.functions import sample_graph as sample_graph
    from dfs.functions import spectral_embedding as spectral_embedding
    from dfs.functions import stationary_distribution as stationary_distribution
    from dfs.graph.domain import spatial_graph as spatial_graph
    from dfs.graph.graph import Graph as Graph
    from dfs.io.opening import open_dataset as open_dataset
    from dfs.io.writing import convert as convert
    from dfs.plan.plan import Plan as Plan
    from dfs.report.page import write_report as write_report
    from dfs.result.result import Result as Result
    from dfs.result.result import load_result as load_result

# Imported on first use, so that `dfs --help` is quick and a worker loads only the kernels.
_PATHS = {
    path.partition(":")[2]: path
    for path in (
        *SELECTORS.values(),
        "dfs.dataset.dataset:Dataset",
        "dfs.graph.graph:Graph",
        "dfs.plan.plan:Plan",
        "dfs.result.result:Result",
        "dfs.estimators.base:Selector",
        "dfs.applying:apply",
        "dfs.io.writing:convert",
        "dfs.functions:correlation",
        "dfs.functions:feature_graph",
        "dfs.result.result:load_result",
        "dfs.functions:nearest_neighbors",
        "dfs.io.opening:open_dataset",
        "dfs.functions:sample_graph",
        "dfs.graph.domain:spatial_graph",
        "dfs.functions:spectral_embedding",
        "dfs.functions:stationary_distribution",
        "dfs.report.page:write_report",
    )
}
_PATHS |= {"evaluation": "dfs.evaluation:", "plot": "dfs.plot:"}
__all__ = ["ClusterError", "FormatError", "InputError", "SelectionWarning", "TooLargeError"]
__all__ += ["__version__", *_PATHS]

register_removed_modules()


def __getattr__(name: str) -> Any:
    if name not in _PATHS:
        raise AttributeError(f"module 'dfs' has no attribute {name!r}")
    globals()[name] = found = resolve_name(_PATHS[name])
    return found


def __dir__() -> list[str]:
    return __all__
