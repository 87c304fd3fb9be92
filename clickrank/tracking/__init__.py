"""Versions as MLflow runs. See docs/mlflow.md."""
