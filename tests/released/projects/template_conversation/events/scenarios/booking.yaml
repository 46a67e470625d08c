description: A booking with a side question. Plain answers need no model, so only two messages have a turn here.
workflow: reservation
message: Hello, I would like a table for four today.
model:
  - slots: {guests: 4}
  - intent: question
replies:
  - dinner
  - Can I bring my dog?
  - "yes"
