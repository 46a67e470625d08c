description: A side question, the texted code, and a refund to a card that the model never sees.
workflow: refund
principal: customer
message: The kettle in order A-1001 arrived broken.
model:
  intake:
    - slots: {order_id: A-1001}
    - {slots: {amount: 49.99}, intent: faq}
  resolve:
    - calls: [{name: find_order, args: {order_id: A-1001}}]
    - calls: [{name: issue_refund, args: {order_id: A-1001, amount: "49.99", card: "<VAULT:CARD>"}}]
    - text: I have refunded 49.99 to the card that you paid with.
replies: ["All of it, 49.99. How long will it take?", "482913"]
approvals: [approve]
