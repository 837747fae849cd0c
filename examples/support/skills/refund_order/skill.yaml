name: refund_order
display_name: Refund 退款
version: 1.0.0
description: |
  Refunds a purchase. I want a refund, or my money back. Refund order.
  办理退款。我要退款，把钱退给我。订单退款。
risk: high
idempotency: key
serial: true
permission: member
depends_on: [order_status]
timeout: 5s
parameters:
  - {name: order_id, type: string, required: true, pattern: "^[A-Z][0-9]{4}$", description: order number 订单号}
  - name: target
    type: string
    description: paid to 退回方式
    enum: [card, wallet]
    default: card
    aliases: {原路: card, 银行卡: card, 余额: wallet, 钱包: wallet}
