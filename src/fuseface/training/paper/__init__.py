"""Training the paper's model, and reproducing its tables."""
