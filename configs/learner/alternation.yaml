method: alternation
C: 1000
rounds: 4
steps: 30
tolerance: 1e-3  # the relative gap at which the joint method stops
images: 400
scales: [1]
