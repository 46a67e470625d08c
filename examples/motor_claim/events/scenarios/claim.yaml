description: A claim with a side question and an estimate that is turned down. Only the first of its seven messages needs the model.
workflow: motor_claim
principal: customer
message: Someone reversed into me on Mill Lane in Leeds. My policy is POL-204817.
model:
  - slots: {policy_number: POL-204817, location: {street: Mill Lane, town: Leeds}}
replies:
  - 03/04/2024
  - Private. Do I get a courtesy car?
  - "no"
  - £120,050
  - £1,200.50
  - GB82 WEST 1234 5698 7654 32
