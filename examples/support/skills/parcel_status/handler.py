import asyncio

from skillops_sdk import Result, external


async def handle(params: dict) -> Result:
    with external():  # records the time spent waiting for an outside service
        await asyncio.sleep(0.02)  # simulates the carrier's service
    return Result.success({"city": "Hangzhou"}, f"{params['order_id']} is in Hangzhou. 包裹已到杭州。")
