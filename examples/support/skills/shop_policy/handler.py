from skillops_sdk import Result

POLICY = {
    "returns": "You can return anything within 7 days. 七天内可退货。",
    "warranty": "The warranty lasts a year. 保修一年。",
    "invoice": "Invoices come by e-mail. 发票会发到您的邮箱。",
}


def handle(params: dict) -> Result:
    return Result.success(user_message=POLICY[params["topic"]])
