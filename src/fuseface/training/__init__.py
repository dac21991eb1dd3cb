"""Networks, sampling, losses, fitting the head, recipes and export."""
