description: Everyday replies and a side question, all read in the stage Lambda. The model is never called.
workflow: motor_claim
principal: customer
message: My policy number is POL-204817.
replies:
  - It happened on 3 April 2024.
  - I was on Mill Lane in Leeds.
  - Do I get a courtesy car?
  - I was going shopping.
  - No, nobody was hurt.
  - The repair will cost twelve hundred pounds.
  - GB82 WEST 1234 5698 7654 32
