description: The tests fail twice, the worker repairs them, and a second person signs off.
workflow: change
message: Make `total` ignore refunded items.
moves: [work, verify, done, done, verify, {to: done, note: Refunded items are now left out.}]
reports:
  - pass                                    # INTENT.md is there
  - {result: fail, detail: 1 test failed}
  - {result: fail, detail: 1 test failed}
  - pass                                    # the tests
  - pass                                    # all is committed
approvals: [approve]
