"""Flights and trains."""
