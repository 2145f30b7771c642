"""A stand-in for GKE, and for the parts of Compute Engine that node pools need."""
