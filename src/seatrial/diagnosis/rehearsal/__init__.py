"""What the rehearsed ranks of one shape prove about its real run."""
