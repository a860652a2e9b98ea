"""A support agent whose refunds wait for a person.

keryx run --app examples/support.py --agent support --id t-812 "Refund 1250 cents for order 7"
keryx approve t-812
"""

from keryx import Agent, App, tool


@tool(idempotent=True)  # safe to run again after a crash
async def order(order_id: str) -> dict:
    """Look an order up."""
    return {"id": order_id, "cents": 1250, "status": "lost in the post"}


@tool(approval=True)  # not idempotent, the default: never run twice unasked
def refund(order_id: str, cents: int) -> str:
    """Pay money back."""
    return f"Refunded {cents} cents for order {order_id}."


app = App(agents=[Agent("support", instructions="You handle refunds.", tools=[order, refund])])
