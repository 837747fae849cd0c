"""A sample skill definition and a sample schema."""

PARCEL = """\
name: parcel_status
description: |
  功能：按运单号查询包裹位置。
  示例问题：我的快递到哪了？
version: 1.10
api:
  endpoint: parcel.status
  method: post
  parameters:          # also found at the top level
    - name: waybill
      type: string
      required: true
      description: 运单号
timeout: 3000          # milliseconds
owner: team-logistics
"""


# PARCEL's parameters as JSON Schema.
WAYBILL = {
    "type": "object",
    "properties": {"waybill": {"type": "string", "description": "运单号"}},
    "required": ["waybill"],
}
