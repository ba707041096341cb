"""Compiled kernels, feature encodings, boosted trees and the stacking solver that the models share."""
