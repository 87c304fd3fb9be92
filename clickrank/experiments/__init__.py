"""Comparing two rankers on live traffic: design, interleaving and the test."""
