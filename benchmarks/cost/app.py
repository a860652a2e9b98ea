"""What keryx's workers load."""

from benchmarks.cost.graphs import GRAPHS
from keryx import Agent, App

app = App(graphs=GRAPHS, agents=[Agent("default")])
