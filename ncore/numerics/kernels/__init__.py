"""Compiled numba kernels for sparse products and binning.

Speed-ups quoted in docstrings are CPU time on one thread of an AMD EPYC, summed over the calls that
`ncore.fit` makes on Cora, Actor, Pubmed, Tolokers and Amazon Computers.
"""
