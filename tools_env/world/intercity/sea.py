"""Where the sea is, by the 1 km GLOBE mask in `global-land-mask`. Lakes count as land."""

import zipfile
from importlib import metadata

import numpy as np

_MASK = "global_land_mask/globe_combined_mask_compressed.npz"
_CELLS_A_DEGREE = 120
_BAND = 120  # rows


def at_sea(points: np.ndarray) -> np.ndarray:
    """For each of [point, (lat, lon)].

    Importing the package would unpack the mask into 1 GB, so it is read in bands, and only as far as needed.
    """
    sea = np.zeros(len(points), bool)
    path = str(metadata.distribution("global-land-mask").locate_file(_MASK))
    with zipfile.ZipFile(path) as archive, archive.open("mask.npy") as file:
        np.lib.format.read_magic(file)
        (height, width), _, _ = np.lib.format.read_array_header_1_0(file)
        rows = ((90 - points[:, 0]) * _CELLS_A_DEGREE).astype(int).clip(max=height - 1)
        columns = ((points[:, 1] + 180) * _CELLS_A_DEGREE).astype(int) % width
        bands, rows = np.divmod(rows, _BAND)
        for band in range(bands.max(initial=-1) + 1):
            mask = np.frombuffer(file.read(_BAND * width), bool).reshape(_BAND, width)
            inside = np.flatnonzero(bands == band)
            sea[inside] = mask[rows[inside], columns[inside]]
    return sea
