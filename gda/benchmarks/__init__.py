"""Benchmark recipes, the grid of runs that each defines, and tables of the results."""

from gda.benchmarks.recipe import Recipe, list_recipes, load_recipe
from gda.benchmarks.runner import Benchmark
from gda.benchmarks.user_domains import load_domains

__all__ = ["Benchmark", "Recipe", "list_recipes", "load_domains", "load_recipe"]
