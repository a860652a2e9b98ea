"""What the benchmarks share: worker processes, plain Kafka clients and a ledger."""
