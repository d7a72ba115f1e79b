"""Lets tools that expect a setup.py build the project; pyproject.toml holds the metadata."""

from setuptools import setup

setup()
