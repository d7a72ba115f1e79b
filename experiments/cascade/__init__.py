"""STAgent's recipe, from a pool of queries to a trained agent. `recipe.py` lists its stages."""
