from skillops_sdk import Result, SkillError

ARCHIVE = {"Z9001": {"item": "lamp 台灯", "amount": 120, "state": "archived 已归档"}}


def handle(params: dict) -> Result:
    if not (order := ARCHIVE.get(number := params["order_id"])):
        raise SkillError("ORDER_NOT_FOUND", f"The archive has no order {number}. 归档中没有这个订单。")
    return Result.success(order, f"{number}: {order['item']}, ¥{order['amount']}, {order['state']}")
