
# For maskmill. Append this to Flink's conf/config.yaml.

# With Beam's jars in lib/, this keeps Python running from one stage to the next.
classloader.resolve-order: parent-first
# Without a strategy, one lost TaskManager fails the job.
restart-strategy.type: exponential-delay
restart-strategy.exponential-delay.attempts-before-reset-backoff: 4
# Beam joins the values of a key into one record, which may not fit a sort buffer.
taskmanager.runtime.large-record-handler: true
# Token ids pass through the heap, and little is sorted.
taskmanager.memory.managed.fraction: 0.2
# The tokenizer travels inside the job.
pekko.framesize: 64m
