"""Checks the kernels and GSPO on the accelerator that JAX finds, and runs its benchmarks.

`__main__` runs each part under a deadline and writes the report. `kernels` compares each kernel with its
reference, and `gspo` samples and trains through them.
"""
