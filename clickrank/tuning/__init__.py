"""The feature-engineering cycle: propose, measure on validation folds, keep what helps."""
