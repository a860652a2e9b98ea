"""LangGraph's and LangChain's ready-made agents, on the tests' scripted model server."""

import os
import warnings

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent, tools_condition

from keryx import App


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def graphs(url):
    model = ChatOpenAI(base_url=url, api_key="unused", model="scripted")
    bound = model.bind_tools([add])
    by_hand = StateGraph(MessagesState).add_edge(START, "model").add_edge("tools", "model")
    by_hand.add_node("model", lambda s: {"messages": bound.invoke(s["messages"])})
    by_hand.add_node("tools", ToolNode([add])).add_conditional_edges("model", tools_condition)
    with warnings.catch_warnings(action="ignore"):
        react = create_react_agent(model, [add])
    inside = StateGraph(MessagesState).add_node("inner", create_agent(model, [add]))
    asking = HumanInTheLoopMiddleware({"add": True})
    return {
        "ToolNode": by_hand,
        "create_react_agent": react,
        "create_agent": create_agent(model, [add], system_prompt="You add."),
        "create_agent with approval": create_agent(model, [add], middleware=[asking]),
        "create_agent as a subgraph": inside.add_edge(START, "inner"),
    }


app = App(graphs=graphs(os.environ["KERYX_MODEL_URL"])) if "KERYX_MODEL_URL" in os.environ else None
