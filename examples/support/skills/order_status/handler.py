import orders

from skillops_sdk import Result, SkillError, external


def handle(params: dict) -> Result:
    with external():  # records the time spent waiting for an outside service
        order = orders.find(number := params["order_id"])
    if not order:
        raise SkillError("ORDER_NOT_FOUND", f"There is no order {number}. 没有这个订单。")
    return Result.success(order, f"{number}: {order['item']}, ¥{order['amount']}, {order['state']}")
