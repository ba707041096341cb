"""Node classification: the model, its scorers and refiner, predictions and evaluation."""
