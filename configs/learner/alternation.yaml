method: alternation
C: 1000
rounds: 4
steps: 30
images: 400
scales: [1]
