workflow: helpdesk
message: Invoice INV-7 is 15 too high.
model:
  triage:
    - calls: [{name: transfer_to_billing}]
  billing:
    - calls: [{name: find_invoice, args: {invoice_id: INV-7}}]
    - calls: [{name: credit_account, args: {invoice_id: INV-7, amount: 15}}]
    - text: You are right. I have credited 15.
approvals: [approve]
