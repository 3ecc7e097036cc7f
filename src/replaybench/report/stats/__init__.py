"""From records to means, verdicts and tests of claims."""
