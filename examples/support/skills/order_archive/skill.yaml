name: order_archive
display_name: Order archive 历史订单
version: 1.0.0
description: |
  Looks up an old order in last year's archive: its item and amount.
  在去年的归档里查询历史订单的商品和金额。
risk: low
idempotency: read_only
timeout: 2s
parameters:
  - {name: order_id, type: string, required: true, pattern: "^[A-Z][0-9]{4}$", description: order number 订单号}
