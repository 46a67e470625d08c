description: Three wrong codes, and nothing is paid.
workflow: wire
context: {payee: Example Inc, amount: "90", currency: USD}
replies: ["111111", "222222", "333333"]
