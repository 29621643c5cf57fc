"""Using a trained model: loading, prediction, evaluation and export. Nothing here needs TensorFlow."""
