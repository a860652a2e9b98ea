from keryx import Agent, App, tool


@tool(approval=True)
def pay() -> str:
    """Pay."""
    return "Paid."


helper = Agent("helper", memory=True)
app = App(agents=[Agent("default", tools=[pay], delegates=[helper], max_plans=1), helper])
