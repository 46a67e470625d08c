description: No goods come for ten days, and the run is cancelled, so the budget is released.
workflow: payables
key: V-100/INV-2042
context: {invoice: V-100/INV-2042}
files: [events/invoices/INV-2042.pdf]
signals: [{wait: {days: 10}}, cancel]
