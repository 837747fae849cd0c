import json
import os
import sys
from pathlib import Path

from skillops_sdk import Result, call_skill, caller, idempotency_key


def handle(params: dict) -> Result:
    if not (order := call_skill("order_status", {"order_id": params["order_id"]})).ok:
        return order
    payment = {**params, "user": caller().user_id, "amount": order.data["amount"], "key": idempotency_key()}
    # A file stands for the payment service.
    if shop := os.environ.get("SHOP_DIR"):
        with (Path(shop) / "payments.jsonl").open("a", encoding="utf-8") as payments:
            print(json.dumps(payment), file=payments)
    else:
        print("would pay", payment, file=sys.stderr)
    return Result.success({"amount": payment["amount"]}, f"Refunded ¥{payment['amount']}. 已退款。")
