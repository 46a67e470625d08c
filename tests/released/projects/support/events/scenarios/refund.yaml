description: A small refund, which one person approves.
workflow: support
principal: customer
message: The kettle in order A-1001 arrived broken. Please refund it.
model:
  - calls: [{name: find_order, args: {order_id: A-1001}}]
  - calls: [{name: issue_refund, args: {order_id: A-1001, amount: "49.99"}}]
  - text: I have refunded 49.99 for the kettle.
approvals: [approve]
