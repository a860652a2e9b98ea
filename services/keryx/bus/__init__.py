"""Kafka. Nothing else imports confluent_kafka."""
