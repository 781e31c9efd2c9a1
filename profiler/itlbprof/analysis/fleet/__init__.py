"""Many runs, ranked by host and by binary."""
