"""Writes and reads NumPy and HDF5 files in a pool of workers, in the current folder."""

import multiprocessing

import h5py
import numpy as np


def write(number):
    values = np.arange(50_000.0) + number
    np.save(f"{number}.npy", values)
    with h5py.File(f"{number}.h5", "w") as file:
        file.create_dataset("values", data=values, chunks=(5000,), track_times=False)


def read(number):
    with h5py.File(f"{number}.h5") as file:
        return float(file["values"][:].sum() + np.load(f"{number}.npy").sum())


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(write, range(4))
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        print(pool.map(read, range(4)))
