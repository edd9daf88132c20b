"""Races the variants of a model's subgraphs: its fusions, and the ops between its layers."""
