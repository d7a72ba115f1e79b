"""Measures a judge's veto on answers whose truth is known by construction."""
