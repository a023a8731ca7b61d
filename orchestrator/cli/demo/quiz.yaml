models:
  brief: {provider: demo, model: brief, cost: {input: 0, output: 0}}
  careful: {provider: demo, model: careful, cost: {input: 0, output: 0}}

agents:
  root:
    model: brief
    description: Answers customers
    instruction: Answer the customer.
