"""TravelBench (arXiv 2512.22673): its files, its protocol and its formula, with prompts of our own."""
