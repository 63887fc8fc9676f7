method: alternation
C: 1000
rounds: 4
steps: 20
images: 400
scales: [1]
