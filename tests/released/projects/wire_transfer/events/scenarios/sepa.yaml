description: A large payment in euros, which treasury approves.
workflow: wire
context: {payee: Example GmbH, amount: "25000", currency: EUR}
replies: ["482913"]
approvals: [approve]
