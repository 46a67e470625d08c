description: A mistyped email, then a return. The refund may not go to PayPal, so it goes to the gift card.
workflow: retail
message: I am on@example.com. Please take back the lamp in order A-2, and refund it to PayPal.
model:
  - calls: [{name: identify, args: {email: on@example.com}}]
  - text: I cannot find that email. What are your name and zip code?
  - calls: [{name: identify, args: {first_name: Customer, last_name: One, zip_code: "10001"}}]
  - calls: [{name: get_order, args: {order_id: A-2}}]
  - calls: [{name: return_items, args: {order_id: A-2, item_ids: [lamp-short], method_id: paypal-1}}]
  - text: I can refund the card that paid, or your gift card. Which would you like?
  - calls: [{name: return_items, args: {order_id: A-2, item_ids: [lamp-short], method_id: gift-1}}]
  - text: Done. The gift card is credited once the lamp is back.
replies: ["Customer One, 10001", "The gift card.", "yes"]
