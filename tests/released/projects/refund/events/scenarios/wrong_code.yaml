description: The code is wrong, so the stage that can pay is never reached.
workflow: refund
principal: customer
message: A-1002
replies: ["£1,200", "000000"]
