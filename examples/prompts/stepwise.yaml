# segue eval terse.yaml stepwise.yaml --tasks sums.csv
agents:
  root:
    model: auto
    description: Solves small word problems
    instruction: Work the problem out in a few short steps. End with the answer.
