"""Print Spapros's panel for a file of counts. It pins old libraries, so it has its own Python."""

import json
import sys
import time


def main(path: str, count: int) -> None:
    import scanpy as sc
    import spapros

    cells, started = sc.read_h5ad(path), time.process_time()
    sc.pp.normalize_total(cells, target_sum=10_000)
    sc.pp.log1p(cells)
    sc.pp.highly_variable_genes(cells, flavor="seurat", n_top_genes=1000)
    cells.obs["label"] = cells.obs["label"].astype(str).astype("category")
    selector = spapros.se.ProbesetSelector(cells, "label", n=count, verbosity=0, n_jobs=1)
    selector.select_probeset()
    genes = selector.probeset.index[selector.probeset["selection"]]
    columns = cells.var_names.get_indexer(genes).tolist()
    print(json.dumps({"columns": columns, "seconds": time.process_time() - started}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
