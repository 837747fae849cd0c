"""A fake of the shop's order service. It fails for last year's orders, whose ids start with Z."""

ORDERS = {
    "A1001": {"item": "headphones 耳机", "amount": 299, "state": "shipped 已发货"},
    "A1002": {"item": "umbrella 雨伞", "amount": 59.9, "state": "delivered 已签收"},
}


def find(order_id: str) -> dict | None:
    if order_id.startswith("Z"):
        raise ConnectionError("orders-2025 is not answering")
    return ORDERS.get(order_id)
