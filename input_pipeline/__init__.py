"""Images, datasets and batches. Importing this package loads neither TensorFlow nor JAX."""
