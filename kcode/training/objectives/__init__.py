"""The losses, each a Keras model that overrides `train_step`."""
