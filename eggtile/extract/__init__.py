"""Choosing from what the rules offer: cost models, search and tuning."""
