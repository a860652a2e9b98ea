"""All SQL and migrations. Nothing else imports psycopg."""
