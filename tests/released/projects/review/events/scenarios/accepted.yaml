workflow: review
message: Review contract C-12.
model:
  legal:
    - calls: [{name: read_contract, args: {contract_id: C-12}}]
    - text: {acceptable: true, note: The cap is usual.}
  security:
    - calls: [{name: read_contract, args: {contract_id: C-12}}]
    - text: {acceptable: true, note: Deletion is prompt.}
