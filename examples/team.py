"""A supervisor with two specialists. Each task that it hands on is a durable job of its own.

keryx run --app examples/team.py --agent supervisor "Quote 12 lamps, delivered to Oslo"
"""

from pydantic import BaseModel

from keryx import Agent, App, tool

CENTS = {"lamp": 4900, "desk": 21900}
DAYS = {"oslo": 4, "lisbon": 6}


@tool(idempotent=True)
def price(product: str, quantity: int) -> int:
    """The price in cents of so many of a product, such as a lamp or a desk."""
    return CENTS[product.lower()] * quantity


@tool(idempotent=True)
def delivery_days(city: str) -> int:
    """How many days a delivery to the city takes."""
    return DAYS[city.lower()]


class Quote(BaseModel):
    cents: int
    days: int


sales = Agent("sales", role="Sales clerk", goal="Works out prices.", tools=[price])
shipping = Agent("shipping", role="Dispatcher", goal="Knows delivery times.", tools=[delivery_days])
supervisor = Agent(
    "supervisor",
    goal="Gives customers a quote.",
    instructions="Ask both specialists at once, then put their answers together.",
    delegates=[sales, shipping],
    output=Quote,
)

app = App(agents=[supervisor])
