description: A buyer denies the payment, so the budget is released.
workflow: payables
key: V-100/INV-2042
context: {invoice: V-100/INV-2042}
files: [{bucket: inbox, key: INV-2042.pdf}]
signals:
  - {name: goods_received, data: {note: GRN-89, order: PO-7001, value: "59.80"}}
approvals: [{decision: deny, by: buyer, comment: The boxes were empty.}]
