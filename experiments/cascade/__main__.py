from experiments.cascade import recipe
from experiments.common import cli

cli.run(recipe.train, recipe.__doc__ or "")
