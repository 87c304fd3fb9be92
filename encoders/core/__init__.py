"""What all encoders share: levels, batches, tallies, folds and storage."""
