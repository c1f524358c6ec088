"""The schema file: what is inferred about a table, as YAML that a user can edit and pass back."""
