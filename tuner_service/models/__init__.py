"""Whole models: their convolutions, and their compile with stored winners."""
