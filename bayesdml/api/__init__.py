"""What users call and hold: `fit`, `Fit`, `compare` and `load`."""
