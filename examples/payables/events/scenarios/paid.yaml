description: Sixty lines match. Nobody answers for six days, so there is a reminder, and then a controller approves.
workflow: payables
key: V-100/INV-2041
context: {invoice: V-100/INV-2041}
files: [events/invoices/INV-2041.pdf]
signals:
  - {name: goods_received, data: {note: GRN-88, order: PO-7001, value: "3528.90"}}
approvals:
  - wait: {days: 6}
  - {decision: approve, by: controller, groups: [controllers]}
