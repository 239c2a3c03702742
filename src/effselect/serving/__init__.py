"""From a bundle to predictions, with NumPy, onnxruntime and xxhash alone.

Training reads cells with Polars and Numba. The same rules are written here in plain Python, and
tests/serving/test_values.py holds the two together: a change to either must be made in both.
"""

from effselect.serving.bundle import Bundle, load

__all__ = ["Bundle", "load"]
