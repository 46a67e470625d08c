description: The journey was commercial, so a validator raises Breach and the claim goes to an underwriter.
workflow: motor_claim
principal: customer
message: I hit a bollard on Dock Road in Hull on 12 May 2024. Policy POL-204817.
model:
  - slots: {policy_number: POL-204817, incident_date: "2024-05-12", location.street: Dock Road, location.town: Hull}
replies: [commercial]
