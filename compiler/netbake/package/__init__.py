"""What a model is delivered as: its entry, header, report, parameters and archive."""
