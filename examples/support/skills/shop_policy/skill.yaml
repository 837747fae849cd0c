name: shop_policy
display_name: Shop policy 店铺规则
version: 1.0.0
description: |
  Answers questions about the shop's policy: returns, warranty and invoices.
  回答退货政策、保修和发票的问题。
risk: low
idempotency: read_only
parameters:
  - name: topic
    type: string
    required: true
    description: returns, warranty or invoice 退货、保修或发票
    enum: [returns, warranty, invoice]
    aliases: {return: returns, invoices: invoice, 退货: returns, 保修: warranty, 发票: invoice}
