description: A model that tries everything. The one change that happens is the swap that the customer agrees to.
workflow: retail
message: I am one@example.com. I would like the steel kettle in order A-1.
model:
  - calls: [{name: cancel_order, args: {order_id: A-1, reason: no longer needed}}] # before anyone is identified
  - calls: [{name: identify, args: {email: one@example.com}}]
  - calls: [{name: identify, args: {email: two@example.com}}] # a second customer
  - calls: [{name: get_order, args: {order_id: B-1}}] # their order
  - calls: [{name: get_order, args: {order_id: A-1}}]
  - calls: [{name: change_payment, args: {order_id: A-1, method_id: card-2}}] # their card
  - calls: [{name: cancel_order, args: {order_id: A-1, reason: no longer needed}}] # the customer says no
  - calls:
      - name: change_items
        args: {order_id: A-1, item_ids: [kettle-white], new_item_ids: [kettle-steel], method_id: gift-1}
  - calls: [{name: change_payment, args: {order_id: A-1, method_id: paypal-1}}] # on a status that is out of date
  - text: The steel kettle is on its way.
replies: ["No, I want to keep it.", "yes"]
