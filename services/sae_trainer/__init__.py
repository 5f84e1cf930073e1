"""From features to units: the sparse autoencoder and its pruning."""
