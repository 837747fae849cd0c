name: order_status
display_name: Order status 订单查询
version: 1.0.0
description: |
  Looks up an order: its status, item and amount. What is the status of my order?
  查询订单的状态、商品和金额。我的订单怎么样了？
risk: low
idempotency: read_only
timeout: 2s
parameters:
  - {name: order_id, type: string, required: true, pattern: "^[A-Z][0-9]{4}$", description: order number 订单号}
result_schema:
  - {name: item, type: string, required: true}
  - {name: amount, type: number, required: true}
