from experiments import cli
from experiments.cascade import recipe

cli.run(recipe.train)
