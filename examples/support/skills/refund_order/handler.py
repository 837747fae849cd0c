import json
import os
import sys
from pathlib import Path

from skillops_sdk import Result, SkillError, call_skill, caller, idempotency_key


def handle(params: dict) -> Result:
    if not (order := call_skill("order_status", {"order_id": params["order_id"]})).ok:
        return order
    payment = {**params, "user": caller().user_id, "amount": order.data["amount"], "key": idempotency_key()}
    # A file simulates the payment service.
    if shop_dir := os.environ.get("SHOP_DIR"):
        with (Path(shop_dir) / "payments.jsonl").open("a+", encoding="utf-8") as payments:
            # The idempotency key only stops repeats of one request, so check for an earlier refund too.
            payments.seek(0)
            refunded = {(row["user"], row["order_id"]) for row in map(json.loads, payments)}
            if (payment["user"], payment["order_id"]) in refunded:
                raise SkillError("ALREADY_REFUNDED", "An order cannot be refunded twice. 不能重复退款。")
            print(json.dumps(payment), file=payments)
    else:
        print("would pay", payment, file=sys.stderr)
    return Result.success({"amount": payment["amount"]}, f"Refunded ¥{payment['amount']}. 已退款。")
