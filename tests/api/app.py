"""The usual test app, with an agent that delegates, one that the guard holds, and a narrow one."""

from keryx import Agent, App
from tests.support.app import TOOLS, script_graph
from tests.support.graphs import GRAPHS

clerk = Agent("clerk", tools=TOOLS)
app = App(
    agents=[
        Agent("default", tools=TOOLS, delegates=[clerk]),
        Agent("held", tools=TOOLS, guard={"RetryStormDetector": "wait"}),
        Agent("narrow", tools=TOOLS, max_active=1),
    ],
    graphs={"script": script_graph(), **{n: GRAPHS[n] for n in ("loop", "diamond", "chat")}},
)
