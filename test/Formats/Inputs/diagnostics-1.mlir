dtopt.mesh [dp = 2]
dtopt.sgd @sgd loc("job.py":8:1)
dtopt.color @dense {sync = @sgd} loc(callsite("setup"("job.py":9:5) at "main.py":2:1))
