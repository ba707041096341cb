"""The neural refiner. Only `training` and the modules under it import torch."""
