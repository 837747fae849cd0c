name: parcel_status
display_name: Parcel tracking 快递查询
version: 1.0.0
description: |
  Tracks a parcel or delivery. Where is my parcel? When will it arrive?
  查询包裹的物流位置。我的快递到哪了？什么时候送到？
risk: low
idempotency: read_only
timeout: 2s
parameters:
  - {name: order_id, type: string, required: true, pattern: "^[A-Z][0-9]{4}$", description: order number 订单号}
