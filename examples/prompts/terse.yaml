# segue eval terse.yaml stepwise.yaml --tasks sums.csv
agents:
  root:
    model: auto
    description: Solves small word problems
    instruction: Answer with the number alone.
