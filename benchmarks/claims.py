"""What a run says of itself, beside what new rows show."""

import warnings
from argparse import ArgumentParser

import numpy as np
import xarray as xr

import dfs
from benchmarks.data import existing_folder
from dfs.estimators.checking import check

FITTED_HOURS, SEEDS = 500, 200


def sensors(path):
    (field,) = xr.open_dataset(path).data_vars.values()
    old, new = np.split(field.to_numpy().reshape(len(field), -1), [FITTED_HOURS])
    print("sensors  noise  missing  stated  later hours  ratio")
    for count, noise, gaps in [(20, 0, 0), (100, 0, 0), (20, 1, 0), (100, 1, 0), (100, 1, 1)]:
        selector = dfs.ReconstructionSelector(count, scale="center", noise=noise).fit(old)
        readings = selector.transform(new)
        readings = readings + noise * np.random.default_rng(0).normal(size=readings.shape)
        if gaps:
            readings[:, ::20] = np.nan
        found = np.sqrt(np.square(selector.result_.reconstruct(readings) - new).mean())
        stated = np.sqrt(np.square(selector.result_.explain()["error"]).mean())
        missing = np.isnan(readings[0]).sum()
        print(f"{count:7} {noise:6} {missing:8} {stated:7.3f} {found:12.3f} {stated / found:6.2f}")


def ledger(n_rows, seed):
    """Return 300 columns that are mostly zeros, with long tails. The last 40 are true copies.

    The others are amounts of 65 products. A product's four share its rare and large customers.
    """
    shape, random = np.random.default_rng(0), np.random.default_rng(seed)
    shares, likeness = np.geomspace(0.002, 0.2, 65), shape.uniform(0.02, 0.7, 260)
    amounts = random.lognormal(0, 2, (n_rows, 65)) * (random.random((n_rows, 65)) < shares)
    values = np.repeat(amounts, 4, axis=1) * random.lognormal(0, likeness, (n_rows, 260))
    values *= random.random(values.shape) > likeness / 4
    return np.c_[values, values[:, shape.choice(260, 40, replace=False)] * shape.uniform(1, 9, 40)]


def pruning():
    print("rows  dropped  under 0.9 on new rows  copies gone, of 40")
    new = ledger(50_000, 100)
    twins = np.abs(np.corrcoef(new.T))[260:, :260].argmax(axis=1)
    for n_rows in (2000, 20_000):
        counts = np.zeros(3, int)
        for seed in range(1, 6):
            selector = dfs.ReconstructionSelector(min_r2=0.95).fit(ledger(n_rows, seed))
            errors = np.square(selector.result_.reconstruct(selector.transform(new)) - new)
            gone = (selector.result_.explain()["status"] == "redundant").to_numpy()
            is_poor = errors.mean(axis=0) > 0.1 * new.var(axis=0)
            counts += gone.sum(), (gone & is_poor).sum(), (gone[260:] | gone[twins]).sum()
        print("{:6,} {:7.1f} {:22.1f} {:19.1f}".format(n_rows, *counts / 5))


def near_copies(n_rows, seed):
    random = np.random.default_rng(seed)
    values = np.repeat(random.normal(size=(n_rows, 10)), 4, axis=1)
    return values + 0.15 * random.normal(size=values.shape)


def alarms():
    """Print how often `check` fails on sound rows, and on spoilt ones."""
    tables = {
        "normal": near_copies,
        "log-normal": lambda n_rows, seed: np.exp(1.5 * near_copies(n_rows, seed)),
        "mostly zeros": ledger,
    }
    print("table         rows  sound  a pick x 100  dropped columns are noise")
    for name, make in tables.items():
        fits = [dfs.ReconstructionSelector(min_r2=0.9).fit(make(2000, it)) for it in range(10)]
        for n_rows in (20, 30, 200, 2000):
            failed = np.zeros(3)
            for seed in range(SEEDS):
                result, sound = fits[seed % 10].result_, make(n_rows, 10 + seed)
                larger, random = sound.copy(), np.random.default_rng(seed)
                larger[:, random.choice(result.selected)] *= 100
                noise = random.normal(size=sound.shape) * sound.std(axis=0)
                noisy = np.where(fits[seed % 10].get_support(), sound, noise)
                failed += [bool(check(result, it).broken) for it in (sound, larger, noisy)]
            print("{:12} {:5} {:6.1%} {:13.1%} {:26.1%}".format(name, n_rows, *failed / SEEDS))


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=existing_folder, help="the folder that has era5.nc")
    parser.add_argument("--only", choices=("sensors", "pruning", "alarms"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", dfs.SelectionWarning)
    jobs = {"sensors": lambda: sensors(arguments.folder / "era5.nc")}
    for name, job in (jobs | {"pruning": pruning, "alarms": alarms}).items():
        if arguments.only in (None, name):
            job()


if __name__ == "__main__":
    main()
