
# For maskmill, and optional. Append this to Flink's conf/config.yaml.

# Without a strategy, one lost TaskManager ends the job.
restart-strategy.type: exponential-delay
restart-strategy.exponential-delay.attempts-before-reset-backoff: 4
# Or a restarted task waits on the old connection to a lost host until TCP gives up, after about 15 minutes.
taskmanager.network.tcp-connection.enable-reuse-across-jobs: false
# With Beam's jars in lib/, this keeps Python running from one stage to the next.
classloader.resolve-order: parent-first
