"""From labelled rows to the matrix that XGBoost sees."""
